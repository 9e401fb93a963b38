#include "unit.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "base/text.h"
#include "batch/calendar.h"
#include "batch/number.h"
#include "db/copy.h"

TEST(the_calendar_agrees_with_the_c_library)
{
    AUTO(buffer_free) struct buffer ours = {0};
    AUTO(buffer_free) struct buffer theirs = {0};

    for (int64_t day = calendar_days(-500, 1, 1); day < calendar_days(2500, 1, 1); day++) {
        time_t seconds = (day + 10957) * 86400 + 3723;
        struct value value = value_number(VALUE_TIMESTAMP, day * MICROS_A_DAY + 3723 * MICROS_A_SECOND + 50);
        struct moment moment;
        struct tm parts;
        int year = gmtime_r(&seconds, &parts)->tm_year + 1900;

        ours.size = theirs.size = 0;
        value_write(&ours, &value);
        buffer_printf(&theirs, "%04d-%02d-%02d 01:02:03.00005%s", year > 0 ? year : 1 - year,
                      parts.tm_mon + 1, parts.tm_mday, year > 0 ? "" : " BC");
        assert_string_equal(buffer_text(&ours), buffer_text(&theirs));
        assert_true(calendar_parse(ours.data, ours.size, &moment) && !moment.impossible);
        assert_int_equal(moment.days, day);
    }
}

TEST(what_is_not_a_date)
{
    static const char *const malformed[] = {"",
                                            "2027-1-2",
                                            "27-01-02",
                                            "2027-13-01",
                                            "2027-01-02 ",
                                            "2027-01-02 24:00",
                                            "2027-01-02 10:60",
                                            "2027-01-02 10:00+",
                                            "2027-01-02x",
                                            "+infinity"};
    static const char *const impossible[] = {"0000-00-00", "2027-06-00", "1900-02-29", "2027-04-31",
                                             "0000-01-01"};
    struct moment moment;

    for (size_t i = 0; i < COUNT(malformed); i++)
        assert_false(calendar_parse(malformed[i], strlen(malformed[i]), &moment));
    for (size_t i = 0; i < COUNT(impossible); i++)
        assert_true(calendar_parse(impossible[i], strlen(impossible[i]), &moment) && moment.impossible);
}

TEST(decimals_are_read_exactly)
{
    static const char *const cases[][2] = {
        {"0", "0"},       {"-0.00", "0.00"},      {"007.50", "7.50"},     {".5", "0.5"},     {"5.", "5"},
        {"+1e3", "1000"}, {"1.25E-3", "0.00125"}, {"100.001", "100.001"}, {"12.5e1", "125"}, {"-10", "-10"},
    };
    static const char *const malformed[] = {"",   ".",   "-",   "1e",    "1e+",     " 1",
                                            "1 ", "1,5", "0x1", "1.2.3", "1e999999"};
    struct decimal decimal;

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO(buffer_free) struct buffer text = {0};

        assert_true(decimal_parse(cases[i][0], strlen(cases[i][0]), &decimal));
        decimal_write(&text, &decimal, decimal.written_scale);
        assert_string_equal(buffer_text(&text), cases[i][1]);
    }
    for (size_t i = 0; i < COUNT(malformed); i++)
        assert_false(decimal_parse(malformed[i], strlen(malformed[i]), &decimal));
}

TEST(floats_read_back_bit_for_bit)
{
    AUTO(buffer_free) struct buffer text = {0};
    uint64_t bits = 1;

    for (int i = 0; i < 100000; i++) {
        bits = bits * 6364136223846793005U + 1442695040888963407U;
        struct value value = i % 2 ? value_number(VALUE_REAL, (int64_t)bits)
                                   : value_real((double)(int32_t)(bits >> 32) / 1000);

        text.size = 0;
        value_write(&text, &value);
        assert_true(isnan(value.real) ||
                    value_real(strtod(buffer_text(&text), NULL)).integer == value.integer);
    }
    text.size = 0;
    real_write(&text, 1.98);
    real_write(&text, -0.0);
    float_write(&text, -0.1F);
    assert_string_equal(buffer_text(&text), "1.98-0-0.1");
}

TEST(json_numbers_that_a_double_would_round)
{
    static const char exact[] =
        "[0.30000000000000004, -9223372036854775808, 1e300, 1.10, \"0.12345678901234567891\", true]";
    static const char *const rounded[] = {"{\"a\\\"\": 0.12345678901234567891}", "9007199254740993.0",
                                          "[1e999]", "123456789012345678901"};
    size_t size;

    assert_null(json_text_inexact_number(exact, strlen(exact), &size));
    for (size_t i = 0; i < COUNT(rounded); i++)
        assert_non_null(json_text_inexact_number(rounded[i], strlen(rounded[i]), &size));
}

TEST(utf8_is_strict)
{
    static const char *const invalid[] = {"\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "12345678\xE2\x82",
                                          "\x80"};
    struct utf8_measure measure;

    for (size_t i = 0; i < COUNT(invalid); i++)
        assert_false(utf8_measure(invalid[i], strlen(invalid[i]), &measure));
    assert_true(utf8_measure("abcdefg\0hijklmnop\xC3\xB1\xF0\x9F\x99\x82", 23, &measure));
    assert_true(measure.has_nul && measure.characters == 19 && measure.widest == 4);
}

TEST(copy_numerics_survive_the_round_trip)
{
    static const char *const numbers[] = {"0",           "0.000",    "1",   "10000",    "-0.00001",
                                          "12345.67890", "99999999", "NaN", "-Infinity"};
    const struct column column = {.type.wire = WIRE_NUMERIC};
    const struct column_list columns = {&(const struct column *){&column}, 1};
    AUTO(row_space_free) struct row_space row;

    row_space_init(&row, 1);
    for (size_t i = 0; i < COUNT(numbers); i++) {
        struct value value = value_text(numbers[i]);

        struct copy_output output = {0};
        copy_encode_binary(&output, &columns, &value);
        AUTO(buffer_free) struct buffer wire = output.pending;
        assert_false(copy_decode_binary(wire.data, wire.size - 1, &columns, &row));
        assert_true(copy_decode_binary(wire.data, wire.size, &columns, &row));
        assert_string_equal(row.values[0].bytes, numbers[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_calendar_agrees_with_the_c_library),
        cmocka_unit_test(what_is_not_a_date),
        cmocka_unit_test(decimals_are_read_exactly),
        cmocka_unit_test(floats_read_back_bit_for_bit),
        cmocka_unit_test(json_numbers_that_a_double_would_round),
        cmocka_unit_test(utf8_is_strict),
        cmocka_unit_test(copy_numerics_survive_the_round_trip),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
