-- The parts of Oracle's catalogue that Waybill reads, as views of H2's.
CREATE SCHEMA sys;
CREATE VIEW sys.nls_database_parameters (parameter, "VALUE") AS VALUES ('NLS_CHARACTERSET', 'AL32UTF8');
CREATE VIEW sys.all_objects AS
SELECT table_schema AS owner, table_name AS object_name, replace(table_type, 'BASE ', '') AS object_type, 'N' AS temporary
FROM information_schema.tables;
CREATE VIEW sys.all_tables AS
SELECT owner, object_name AS table_name, 'NO' AS nested, 'N' AS secondary, temporary, 'NO' AS dropped,
       CAST(NULL AS varchar) AS iot_type
FROM sys.all_objects WHERE object_type = 'TABLE';
CREATE TABLE sys.all_tab_privs (table_schema varchar, table_name varchar, privilege varchar);
CREATE TABLE sys.all_synonyms (owner varchar, synonym_name varchar, table_owner varchar, table_name varchar, db_link varchar);
CREATE VIEW sys.all_users (username, oracle_maintained) AS VALUES ('SYS', 'Y');
CREATE TABLE sys.session_privs (privilege varchar);
CREATE VIEW sys.all_constraints AS
SELECT k.constraint_schema AS owner, k.constraint_name, k.table_name, left(k.constraint_type, 1) AS constraint_type,
       'ENABLED' AS status, 'IMMEDIATE' AS deferred, 'NOT DEFERRABLE' AS deferrable,
       r.unique_constraint_schema AS r_owner,
       r.unique_constraint_name AS r_constraint_name, replace(r.delete_rule, 'RESTRICT', 'NO ACTION') AS delete_rule
FROM information_schema.table_constraints k
LEFT JOIN information_schema.referential_constraints r ON r.constraint_name = k.constraint_name;
CREATE VIEW sys.all_cons_columns AS
SELECT constraint_schema AS owner, constraint_name, column_name, ordinal_position AS position
FROM information_schema.key_column_usage;
CREATE VIEW sys.all_tab_cols AS
SELECT table_schema AS owner, table_name, column_name, ordinal_position AS column_id,
       decode(data_type, 'NUMERIC', 'NUMBER', 'DECFLOAT', 'NUMBER', 'REAL', 'BINARY_FLOAT',
              'DOUBLE PRECISION', 'BINARY_DOUBLE', 'CHARACTER', 'CHAR', 'CHARACTER VARYING', 'VARCHAR2',
              'CHARACTER LARGE OBJECT', 'CLOB', 'BINARY VARYING', 'RAW', 'BINARY LARGE OBJECT', 'BLOB',
              'TIMESTAMP', decode(datetime_precision, 0, 'DATE', 'TIMESTAMP(' || datetime_precision || ')'),
              'TIMESTAMP WITH TIME ZONE', 'TIMESTAMP(' || datetime_precision || ') WITH TIME ZONE',
              data_type) AS data_type,
       least(character_maximum_length, 1000) * decode(data_type, 'BINARY VARYING', 1, 4) AS data_length,
       character_maximum_length AS char_length, 'C' AS char_used,
       decode(data_type, 'NUMERIC', numeric_precision) AS data_precision,
       decode(data_type, 'NUMERIC', numeric_scale, datetime_precision) AS data_scale,
       left(is_nullable, 1) AS nullable, decode(is_generated, 'ALWAYS', 'YES', 'NO') AS virtual_column,
       'NO' AS hidden_column
FROM information_schema.columns;
