// Reads {"grammar": ..., "statements": [...]}, and prints what is wrong with each statement, or null.
const { antlr4tsSQL, SQLDialect } = require("antlr4ts-sql");
const { PredictionMode } = require("antlr4ts/atn/PredictionMode");

const { grammar, statements } = JSON.parse(require("fs").readFileSync(0, "utf8"));
const reader = new antlr4tsSQL(SQLDialect[grammar]);

function complaint(sql, mode) {
  const found = [];
  const listeners = [{ syntaxError: (_, token, line, column, message) => found.push(message.slice(0, 200)) }];
  const parser = reader.getParser(reader.getTokens(sql, listeners), listeners);
  parser.interpreter.setPredictionMode(mode);
  reader.getParseTree(parser);
  return found[0] ?? null;
}

// The fast mode is enough for most, but can refuse what is right.
console.log(JSON.stringify(statements.map((sql) => complaint(sql, PredictionMode.SLL) && complaint(sql, PredictionMode.LL))));
