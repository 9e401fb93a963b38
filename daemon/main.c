#include <getopt.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "commands.h"
#include "dialect/dialect.h"
#include "log.h"

#define DEFAULT_CONFIG "/etc/waybill/waybill.conf"

struct command {
    const char *name;
    int (*run)(const struct invocation *);
    const char *option;
    const char *argument; /* in brackets if it may be left out */
    const char *summary;
};

static const struct command commands[] = {
    {"run", command_run, NULL, NULL, "run the daemon in the foreground"},
    {"migrate", command_migrate, "print", NULL, "install or upgrade the schema, or print its SQL"},
    {"check", command_check, NULL, "[CONNECTION]", "try the configuration and each connection"},
    {"plan", command_plan, NULL, "FILE", "show what a payload would do, and write nothing"},
    {"status", command_status, "json", NULL, "show the counts of jobs, and the queue's health"},
};

static void print_help(void)
{
    AUTO(arena_free) struct arena arena = {0};

    puts("Waybill moves batches of rows between databases, exactly once.\n\n"
         "Usage: waybill [-c FILE] COMMAND\n\nCommands:");
    for (const struct command *command = commands; command < commands + COUNT(commands); command++)
        printf("  %-22s%s\n",
               arena_printf(&arena, "%s %s", command->name,
                            command->option     ? arena_printf(&arena, "[--%s]", command->option)
                            : command->argument ? command->argument
                                                : ""),
               command->summary);
    puts("\nOptions:\n"
         "  -c, --config FILE     default: $WAYBILL_CONFIG, then " DEFAULT_CONFIG "\n"
         "  -h, --help            show this help\n"
         "  -V, --version         show the version");
}

static bool choose_command(char **words, int count, const char *option, const struct command **chosen,
                           struct error *err)
{
    struct nearest nearest = {.wanted = count ? words[0] : ""};
    const struct command *command = commands;

    for (; command < commands + COUNT(commands) && strcmp(command->name, nearest.wanted) != 0; command++)
        nearest_offer(&nearest, command->name);
    if (!count)
        return error_set(err, ERROR_CONFIG, "no command was given");
    if (command == commands + COUNT(commands))
        return error_set(err, ERROR_CONFIG, "unknown command \"%s\"; the nearest is \"%s\"", words[0],
                         nearest.best);
    if (option && (!command->option || strcmp(option, command->option) != 0))
        return error_set(err, ERROR_CONFIG, "\"%s\" has no option --%s", command->name, option);
    if (count > 1 + (command->argument != NULL))
        return error_set(err, ERROR_CONFIG, "\"%s\" does not take \"%s\"", command->name, words[count - 1]);
    if (count == 1 && command->argument && *command->argument != '[')
        return error_set(err, ERROR_CONFIG, "\"%s\" needs a %s", command->name, command->argument);
    *chosen = command;
    return true;
}

static int run_command(const struct command *command, const char *path, struct invocation invocation)
{
    AUTO(config_free) struct config config = {0};
    bool needs_config = !(command->run == command_migrate && invocation.option);
    struct error err;

    if (needs_config && (!config_load(path, &config, &err) || !dialect_check_config(&config, &err))) {
        print_error(&err);
        return command->run == command_status ? STATUS_UNKNOWN : EXIT_CONFIG;
    }
    invocation.config = &config;
    int status = command->run(&invocation);

    if (fflush(stdout) == 0)
        return status;
    perror("waybill: could not write the output");
    return status ? status : EXIT_FAILURE;
}

static int usage_error(void)
{
    (void)fputs("hint: Try \"waybill --help\".\n", stderr);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'}, {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},      {"print", no_argument, NULL, 0},
        {"json", no_argument, NULL, 0},           {0},
    };
    const char *path = getenv("WAYBILL_CONFIG");
    const char *option = NULL;
    const struct command *command;
    struct error err;

    /* Drivers take narrow text to be in the locale's encoding. */
    (void)setlocale(LC_CTYPE, "C.UTF-8");
    setenv("LC_ALL", "C.UTF-8", 1);
    (void)signal(SIGPIPE, SIG_IGN);
    if (argc == 2 && strcmp(argv[1], "worker") == 0)
        return worker_main();
    for (int letter, index = 0; (letter = getopt_long(argc, argv, "c:hV", options, &index)) != -1;) {
        if (letter == '?')
            return usage_error();
        if (letter == 'h')
            print_help();
        if (letter == 'V')
            puts("waybill " WAYBILL_VERSION);
        if (letter == 'h' || letter == 'V')
            return EXIT_SUCCESS;
        if (letter == 'c')
            path = optarg;
        else
            option = options[index].name;
    }
    if (!choose_command(argv + optind, argc - optind, option, &command, &err)) {
        print_error(&err);
        return usage_error();
    }
    return run_command(command, path && *path ? path : DEFAULT_CONFIG,
                       (struct invocation){.argument = argv[optind + 1], .option = option});
}
