-- The SQL standard's views of the catalog. They show a role only what it has some right to.

CREATE VIEW _relations AS
SELECT pg_class.oid, nspname, relname, relkind, relpersistence, relam <> 0 AS is_stored
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'v', 'm')
  AND has_table_privilege(pg_class.oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE');

CREATE VIEW information_schema_catalog_name AS SELECT current_database() AS catalog_name;

CREATE VIEW character_sets AS
SELECT NULL::name AS character_set_catalog, NULL::name AS character_set_schema,
       'UTF8'::name AS character_set_name, 'UCS'::name AS character_repertoire,
       'UTF8'::name AS form_of_use, current_database() AS default_collate_catalog,
       NULL::name AS default_collate_schema, NULL::name AS default_collate_name;

CREATE VIEW schemata AS
SELECT current_database() AS catalog_name, nspname AS schema_name,
       pg_get_userbyid(nspowner) AS schema_owner, NULL::name AS default_character_set_catalog,
       NULL::name AS default_character_set_schema, NULL::name AS default_character_set_name,
       NULL::varchar AS sql_path
FROM pg_namespace
WHERE has_schema_privilege(oid, 'USAGE, CREATE');

CREATE VIEW tables AS
SELECT current_database() AS table_catalog, nspname AS table_schema, relname AS table_name,
       (CASE WHEN relkind <> 'r' THEN 'VIEW' WHEN relpersistence = 't' THEN 'LOCAL TEMPORARY'
             ELSE 'BASE TABLE' END)::varchar AS table_type,
       NULL::name AS self_referencing_column_name, NULL::varchar AS reference_generation,
       NULL::name AS user_defined_type_catalog, NULL::name AS user_defined_type_schema,
       NULL::name AS user_defined_type_name,
       (CASE WHEN is_stored THEN 'YES' ELSE 'NO' END)::varchar AS is_insertable_into,
       'NO'::varchar AS is_typed, NULL::varchar AS commit_action
FROM _relations;

CREATE VIEW views AS
SELECT current_database() AS table_catalog, nspname AS table_schema, relname AS table_name,
       pg_get_viewdef(oid)::varchar AS view_definition, 'NONE'::varchar AS check_option,
       'NO'::varchar AS is_updatable, 'NO'::varchar AS is_insertable_into,
       'NO'::varchar AS is_trigger_updatable, 'NO'::varchar AS is_trigger_deletable,
       'NO'::varchar AS is_trigger_insertable_into
FROM _relations
WHERE relkind = 'v';

CREATE VIEW columns AS
SELECT current_database() AS table_catalog, nspname AS table_schema, relname AS table_name,
       attname AS column_name, attnum::int4 AS ordinal_position,
       (CASE WHEN attgenerated = '' THEN adbin END)::varchar AS column_default,
       (CASE WHEN attnotnull THEN 'NO' ELSE 'YES' END)::varchar AS is_nullable,
       (CASE WHEN typcategory = 'A' THEN 'ARRAY' ELSE format_type(atttypid, NULL) END)::varchar
           AS data_type,
       CASE WHEN typcategory = 'S' AND atttypmod > 0 THEN atttypmod - 4 END
           AS character_maximum_length,
       CASE WHEN typcategory = 'S' AND atttypmod > 0 THEN (atttypmod - 4) * 4
            WHEN typname IN ('text', 'varchar') THEN 1073741824 END AS character_octet_length,
       CASE WHEN typname IN ('int2', 'int4', 'int8') THEN typlen * 8
            WHEN typname = 'float4' THEN 24
            WHEN typname = 'float8' THEN 53
            WHEN typname = 'numeric' AND atttypmod > 0 THEN (atttypmod - 4) / 65536 END
           AS numeric_precision,
       CASE WHEN typname = 'numeric' THEN 10
            WHEN typname IN ('int2', 'int4', 'int8', 'float4', 'float8') THEN 2 END
           AS numeric_precision_radix,
       CASE WHEN typname IN ('int2', 'int4', 'int8') THEN 0
            WHEN typname = 'numeric' AND atttypmod > 0 THEN (atttypmod - 4) % 65536 END
           AS numeric_scale,
       CASE WHEN typname = 'date' THEN 0
            WHEN typcategory IN ('D', 'T') THEN coalesce(nullif(atttypmod, -1), 6) END
           AS datetime_precision,
       NULL::varchar AS interval_type, NULL::int4 AS interval_precision,
       NULL::name AS character_set_catalog, NULL::name AS character_set_schema,
       NULL::name AS character_set_name, NULL::name AS collation_catalog,
       NULL::name AS collation_schema, NULL::name AS collation_name, NULL::name AS domain_catalog,
       NULL::name AS domain_schema, NULL::name AS domain_name, current_database() AS udt_catalog,
       'pg_catalog'::name AS udt_schema, typname AS udt_name, NULL::name AS scope_catalog,
       NULL::name AS scope_schema, NULL::name AS scope_name, NULL::int4 AS maximum_cardinality,
       attnum::text::name AS dtd_identifier, 'NO'::varchar AS is_self_referencing,
       (CASE WHEN attidentity = '' THEN 'NO' ELSE 'YES' END)::varchar AS is_identity,
       (CASE attidentity WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END)::varchar
           AS identity_generation,
       NULL::varchar AS identity_start, NULL::varchar AS identity_increment,
       NULL::varchar AS identity_maximum, NULL::varchar AS identity_minimum,
       'NO'::varchar AS identity_cycle,
       (CASE WHEN attgenerated = '' THEN 'NEVER' ELSE 'ALWAYS' END)::varchar AS is_generated,
       (CASE WHEN attgenerated <> '' THEN adbin END)::varchar AS generation_expression,
       (CASE WHEN is_stored THEN 'YES' ELSE 'NO' END)::varchar AS is_updatable
FROM pg_attribute
JOIN _relations ON _relations.oid = attrelid
JOIN pg_type ON pg_type.oid = atttypid
LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
-- Pickers that ask for no order show the columns as they come.
ORDER BY attrelid, attnum;

CREATE VIEW table_constraints AS
SELECT current_database() AS constraint_catalog, nspname AS constraint_schema,
       conname AS constraint_name, current_database() AS table_catalog, nspname AS table_schema,
       relname AS table_name,
       (CASE contype WHEN 'p' THEN 'PRIMARY KEY' WHEN 'u' THEN 'UNIQUE' ELSE 'CHECK' END)::varchar
           AS constraint_type,
       'NO'::varchar AS is_deferrable, 'NO'::varchar AS initially_deferred,
       'YES'::varchar AS enforced, NULL::varchar AS nulls_distinct
FROM pg_constraint JOIN _relations ON _relations.oid = conrelid;

CREATE VIEW key_column_usage AS
SELECT current_database() AS constraint_catalog, nspname AS constraint_schema,
       conname AS constraint_name, current_database() AS table_catalog, nspname AS table_schema,
       relname AS table_name, attname AS column_name, attnum::int4 AS ordinal_position,
       NULL::int4 AS position_in_unique_constraint
FROM pg_constraint
JOIN _relations ON _relations.oid = conrelid
JOIN pg_attribute ON attrelid = conindid;

CREATE VIEW constraint_column_usage AS
SELECT table_catalog, table_schema, table_name, column_name,
       constraint_catalog, constraint_schema, constraint_name
FROM key_column_usage;

CREATE VIEW routines AS
SELECT current_database() AS specific_catalog, nspname AS specific_schema,
       (proname || '_' || pg_proc.oid::text)::name AS specific_name,
       current_database() AS routine_catalog, nspname AS routine_schema, proname AS routine_name,
       'FUNCTION'::varchar AS routine_type, format_type(prorettype, NULL)::varchar AS data_type,
       'SQL'::varchar AS routine_body, prosrc::varchar AS routine_definition,
       'SQL'::varchar AS external_language, 'INVOKER'::varchar AS security_type
FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
WHERE prolang = 14;

CREATE TABLE table_privileges (
    grantor name, grantee name, table_catalog name, table_schema name, table_name name,
    privilege_type varchar, is_grantable varchar, with_hierarchy varchar
);

CREATE VIEW role_table_grants AS SELECT * FROM table_privileges WHERE grantee <> 'PUBLIC';

CREATE VIEW check_constraints AS
SELECT current_database() AS constraint_catalog, nspname AS constraint_schema,
       conname AS constraint_name, ('(' || conbin || ')')::varchar AS check_clause
FROM pg_constraint JOIN _relations ON _relations.oid = conrelid
WHERE contype = 'c';

CREATE VIEW sequences AS
SELECT current_database() AS sequence_catalog, nspname AS sequence_schema, relname AS sequence_name,
       format_type(seqtypid, NULL)::varchar AS data_type, typlen * 8 AS numeric_precision,
       2 AS numeric_precision_radix, 0 AS numeric_scale, seqstart::varchar AS start_value,
       seqmin::varchar AS minimum_value, seqmax::varchar AS maximum_value,
       seqincrement::varchar AS increment,
       (CASE WHEN seqcycle THEN 'YES' ELSE 'NO' END)::varchar AS cycle_option
FROM pg_sequence
JOIN pg_class ON pg_class.oid = seqrelid
JOIN pg_namespace ON pg_namespace.oid = relnamespace
JOIN pg_type ON pg_type.oid = seqtypid
WHERE has_sequence_privilege(seqrelid, 'SELECT, UPDATE, USAGE')
  AND seqrelid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'i');

-- There are no foreign keys.
CREATE TABLE referential_constraints (
    constraint_catalog name, constraint_schema name, constraint_name name,
    unique_constraint_catalog name, unique_constraint_schema name, unique_constraint_name name,
    match_option varchar, update_rule varchar, delete_rule varchar
);
