-- PostgreSQL 15's catalog, with all of each table's columns, since clients select them by `*`.
--
-- The engine supplies the rows and names only the columns that vary. Another column takes
-- its DEFAULT, or else is false, 0 or NULL as its type suggests. Access lists are text[] and
-- expression trees are their SQL.

CREATE TABLE pg_database (
    oid oid DEFAULT 5, datname name, datdba oid, encoding int4 DEFAULT 6,
    datlocprovider "char" DEFAULT 'c', datistemplate bool, datallowconn bool DEFAULT true,
    datconnlimit int4 DEFAULT '-1', datfrozenxid oid, datminmxid oid, dattablespace oid DEFAULT 1663,
    datcollate text DEFAULT 'C', datctype text DEFAULT 'C.UTF-8', daticulocale text,
    datcollversion text, datacl text[]
) WITH (oid = 1262);

CREATE TABLE pg_namespace (oid oid, nspname name, nspowner oid, nspacl text[]) WITH (oid = 2615);

CREATE TABLE pg_class (
    oid oid, relname name, relnamespace oid, reltype oid, reloftype oid, relowner oid, relam oid,
    relfilenode oid, reltablespace oid, relpages int4, reltuples float4 DEFAULT '-1',
    relallvisible int4, reltoastrelid oid, relhasindex bool, relisshared bool,
    relpersistence "char" DEFAULT 'p', relkind "char", relnatts int2, relchecks int2,
    relhasrules bool, relhastriggers bool, relhassubclass bool, relrowsecurity bool,
    relforcerowsecurity bool, relispopulated bool DEFAULT true, relreplident "char" DEFAULT 'd',
    relispartition bool, relrewrite oid, relfrozenxid oid, relminmxid oid, relacl text[],
    reloptions text[], relpartbound text
) WITH (oid = 1259);

CREATE TABLE pg_attribute (
    attrelid oid, attname name, atttypid oid, attstattarget int4 DEFAULT '-1', attlen int2,
    attnum int2, attndims int4, attcacheoff int4 DEFAULT '-1', atttypmod int4, attbyval bool,
    attalign "char" DEFAULT 'i', attstorage "char" DEFAULT 'p', attcompression "char" DEFAULT '',
    attnotnull bool, atthasdef bool, atthasmissing bool, attidentity "char" DEFAULT '',
    attgenerated "char", attisdropped bool, attislocal bool DEFAULT true, attinhcount int4,
    attcollation oid, attacl text[], attoptions text[], attfdwoptions text[], attmissingval text[]
) WITH (oid = 1249);

CREATE TABLE pg_attrdef (oid oid, adrelid oid, adnum int2, adbin text) WITH (oid = 2604);

CREATE TABLE pg_index (
    indexrelid oid, indrelid oid, indnatts int2, indnkeyatts int2, indisunique bool,
    indnullsnotdistinct bool, indisprimary bool, indisexclusion bool,
    indimmediate bool DEFAULT true, indisclustered bool, indisvalid bool DEFAULT true,
    indcheckxmin bool, indisready bool DEFAULT true, indislive bool DEFAULT true,
    indisreplident bool, indkey int2vector, indcollation oidvector, indclass oidvector,
    indoption int2vector, indexprs text, indpred text
) WITH (oid = 2610);

CREATE TABLE pg_constraint (
    oid oid, conname name, connamespace oid, contype "char", condeferrable bool,
    condeferred bool, convalidated bool DEFAULT true, conrelid oid, contypid oid, conindid oid,
    conparentid oid, confrelid oid, confupdtype "char" DEFAULT ' ', confdeltype "char" DEFAULT ' ',
    confmatchtype "char" DEFAULT ' ', conislocal bool DEFAULT true, coninhcount int4,
    connoinherit bool DEFAULT true, conkey int2[], confkey int2[], conpfeqop oid[], conppeqop oid[],
    conffeqop oid[], confdelsetcols int2[], conexclop oid[], conbin text
) WITH (oid = 2606);

CREATE TABLE pg_type (
    oid oid, typname name, typnamespace oid DEFAULT 11, typowner oid, typlen int2, typbyval bool,
    typtype "char", typcategory "char", typispreferred bool, typisdefined bool DEFAULT true,
    typdelim "char" DEFAULT ',', typrelid oid, typsubscript regproc, typelem oid, typarray oid,
    typinput regproc, typoutput regproc, typreceive regproc, typsend regproc, typmodin regproc,
    typmodout regproc, typanalyze regproc, typalign "char" DEFAULT 'i',
    typstorage "char" DEFAULT 'p', typnotnull bool, typbasetype oid, typtypmod int4 DEFAULT '-1',
    typndims int4, typcollation oid, typdefaultbin text, typdefault text, typacl text[]
) WITH (oid = 1247);

CREATE TABLE pg_proc (
    oid oid, proname name, pronamespace oid DEFAULT 11, proowner oid, prolang oid DEFAULT 12,
    procost float4 DEFAULT 1, prorows float4, provariadic oid, prosupport regproc,
    prokind "char" DEFAULT 'f', prosecdef bool, proleakproof bool, proisstrict bool, proretset bool,
    provolatile "char" DEFAULT 's', proparallel "char" DEFAULT 's', pronargs int2,
    pronargdefaults int2, prorettype oid, proargtypes oidvector DEFAULT '', proallargtypes oid[],
    proargmodes "char"[], proargnames text[], proargdefaults text, protrftypes oid[], prosrc text,
    probin text, prosqlbody text, proconfig text[], proacl text[]
) WITH (oid = 1255);

CREATE TABLE pg_description (objoid oid, classoid oid, objsubid int4, description text)
WITH (oid = 2609);

CREATE TABLE pg_shdescription (objoid oid, classoid oid, description text) WITH (oid = 2396);

CREATE TABLE pg_roles (
    rolname name, rolsuper bool, rolinherit bool DEFAULT true, rolcreaterole bool, rolcreatedb bool,
    rolcanlogin bool, rolreplication bool, rolconnlimit int4 DEFAULT '-1',
    rolpassword text DEFAULT '********', rolvaliduntil timestamptz, rolbypassrls bool,
    rolconfig text[], oid oid
);

CREATE TABLE pg_auth_members (roleid oid, member oid, grantor oid, admin_option bool)
WITH (oid = 1261);

CREATE TABLE pg_db_role_setting (setdatabase oid, setrole oid, setconfig text[]) WITH (oid = 2964);

CREATE TABLE pg_settings (
    name text, setting text, unit text, category text DEFAULT 'Client Connection Defaults',
    short_desc text, extra_desc text, context text, vartype text, source text, min_val text,
    max_val text, enumvals text[], boot_val text, reset_val text, sourcefile text,
    sourceline int4 DEFAULT NULL, pending_restart bool
);

-- Scans and single writes are not counted.
CREATE TABLE pg_stat_user_tables (
    relid oid, schemaname name, relname name, seq_scan int8 DEFAULT NULL,
    seq_tup_read int8 DEFAULT NULL, idx_scan int8 DEFAULT NULL, idx_tup_fetch int8 DEFAULT NULL,
    n_tup_ins int8 DEFAULT NULL, n_tup_upd int8 DEFAULT NULL, n_tup_del int8 DEFAULT NULL,
    n_tup_hot_upd int8, n_live_tup int8, n_dead_tup int8, n_mod_since_analyze int8,
    n_ins_since_vacuum int8 DEFAULT NULL, last_vacuum timestamptz, last_autovacuum timestamptz,
    last_analyze timestamptz, last_autoanalyze timestamptz, vacuum_count int8,
    autovacuum_count int8, analyze_count int8, autoanalyze_count int8
);

CREATE TABLE pg_timezone_names (name text, abbrev text, utc_offset interval, is_dst bool);

-- The words that must be quoted to serve as names.
CREATE TABLE pg_keywords (word text);
CREATE FUNCTION pg_get_keywords() RETURNS TABLE (word text, catcode "char", catdesc text)
LANGUAGE sql AS $$ SELECT word, 'R', 'reserved' FROM pg_keywords $$;

CREATE TABLE pg_am (oid oid, amname name, amhandler regproc, amtype "char") WITH (oid = 2601);

CREATE TABLE pg_collation (
    oid oid DEFAULT 100, collname name DEFAULT 'default', collnamespace oid DEFAULT 11, collowner oid,
    collprovider "char" DEFAULT 'd', collisdeterministic bool DEFAULT true,
    collencoding int4 DEFAULT '-1', collcollate text, collctype text, colliculocale text,
    collversion text
) WITH (oid = 3456);

CREATE TABLE pg_language (
    oid oid, lanname name, lanowner oid, lanispl bool, lanpltrusted bool, lanplcallfoid oid,
    laninline oid, lanvalidator oid, lanacl text[]
) WITH (oid = 2612);

CREATE TABLE pg_tablespace (
    oid oid DEFAULT 1663, spcname name DEFAULT 'pg_default', spcowner oid, spcacl text[],
    spcoptions text[]
) WITH (oid = 1213);

CREATE TABLE pg_default_acl (
    oid oid, defaclrole oid, defaclnamespace oid, defaclobjtype "char", defaclacl text[]
) WITH (oid = 826);

CREATE TABLE pg_depend (
    classid oid, objid oid, objsubid int4, refclassid oid, refobjid oid, refobjsubid int4,
    deptype "char"
) WITH (oid = 2608);

CREATE TABLE pg_extension (
    oid oid, extname name, extowner oid, extnamespace oid, extrelocatable bool, extversion text,
    extconfig oid[], extcondition text[]
) WITH (oid = 3079);

CREATE TABLE pg_policy (
    oid oid, polname name, polrelid oid, polcmd "char", polpermissive bool, polroles oid[],
    polqual text, polwithcheck text
) WITH (oid = 3256);

CREATE TABLE pg_rewrite (
    oid oid, rulename name DEFAULT '_RETURN', ev_class oid, ev_type "char" DEFAULT '1',
    ev_enabled "char" DEFAULT 'O', is_instead bool DEFAULT true, ev_qual text, ev_action text
) WITH (oid = 2618);

CREATE TABLE pg_sequence (
    seqrelid oid, seqtypid oid, seqstart int8, seqincrement int8, seqmax int8, seqmin int8,
    seqcache int8, seqcycle bool
) WITH (oid = 2224);

-- cache_share is the mean share of a call that came from the cache. Blocks are not counted.
CREATE TABLE pg_stat_statements (
    userid oid, dbid oid DEFAULT 5, toplevel bool DEFAULT true, queryid int8, query text,
    plans int8, total_plan_time float8, calls int8, total_exec_time float8, min_exec_time float8,
    max_exec_time float8, mean_exec_time float8, stddev_exec_time float8, rows int8,
    shared_blks_hit int8 DEFAULT NULL, shared_blks_read int8 DEFAULT NULL, cache_share float8
);

CREATE FUNCTION pg_options_to_table(options text[])
RETURNS TABLE (option_name text, option_value text) LANGUAGE sql AS $$
SELECT split_part(item, '=', 1), substring(item FROM '=(.*)') FROM unnest(options) AS item
$$;

-- Kinds of object that skein does not have. Clients join to these, and find them empty.

CREATE TABLE pg_aggregate (aggfnoid regproc, aggkind "char", aggnumdirectargs int2) WITH (oid = 2600);
CREATE TABLE pg_amop (oid oid, amopfamily oid, amopopr oid, amopmethod oid) WITH (oid = 2602);
CREATE TABLE pg_amproc (oid oid, amprocfamily oid, amproc regproc) WITH (oid = 2603);
CREATE TABLE pg_available_extensions (
    name name, default_version text, installed_version text, comment text
);
CREATE TABLE pg_cast (
    oid oid, castsource oid, casttarget oid, castfunc oid, castcontext "char", castmethod "char"
) WITH (oid = 2605);
CREATE TABLE pg_conversion (oid oid, conname name, connamespace oid, conowner oid) WITH (oid = 2607);
CREATE TABLE pg_enum (oid oid, enumtypid oid, enumsortorder float4, enumlabel name) WITH (oid = 3501);
CREATE TABLE pg_event_trigger (
    oid oid, evtname name, evtevent name, evtowner oid, evtfoid oid, evtenabled "char", evttags text[]
) WITH (oid = 3466);
CREATE TABLE pg_foreign_data_wrapper (
    oid oid, fdwname name, fdwowner oid, fdwhandler oid, fdwvalidator oid, fdwacl text[],
    fdwoptions text[]
) WITH (oid = 2328);
CREATE TABLE pg_foreign_server (
    oid oid, srvname name, srvowner oid, srvfdw oid, srvtype text, srvversion text, srvacl text[],
    srvoptions text[]
) WITH (oid = 1417);
CREATE TABLE pg_foreign_table (ftrelid oid, ftserver oid, ftoptions text[]) WITH (oid = 3118);
CREATE TABLE pg_inherits (inhrelid oid, inhparent oid, inhseqno int4, inhdetachpending bool)
WITH (oid = 2611);
CREATE TABLE pg_init_privs (objoid oid, classoid oid, objsubid int4, privtype "char", initprivs text[])
WITH (oid = 3394);
CREATE TABLE pg_largeobject_metadata (oid oid, lomowner oid, lomacl text[]) WITH (oid = 2995);
CREATE TABLE pg_locks (
    locktype text, database oid, relation oid, page int4, tuple int2, virtualxid text,
    transactionid oid, classid oid, objid oid, objsubid int2, virtualtransaction text, pid int4,
    mode text, granted bool, fastpath bool, waitstart timestamptz
);
CREATE TABLE pg_opclass (
    oid oid, opcmethod oid, opcname name, opcnamespace oid, opcowner oid, opcfamily oid,
    opcintype oid, opcdefault bool, opckeytype oid
) WITH (oid = 2616);
CREATE TABLE pg_operator (
    oid oid, oprname name, oprnamespace oid, oprowner oid, oprkind "char", oprcanmerge bool,
    oprcanhash bool, oprleft oid, oprright oid, oprresult oid, oprcom oid, oprnegate oid,
    oprcode regproc, oprrest regproc, oprjoin regproc
) WITH (oid = 2617);
CREATE TABLE pg_opfamily (oid oid, opfmethod oid, opfname name, opfnamespace oid, opfowner oid)
WITH (oid = 2753);
CREATE TABLE pg_parameter_acl (oid oid, parname text, paracl text[]) WITH (oid = 6243);
CREATE TABLE pg_partitioned_table (
    partrelid oid, partstrat "char", partnatts int2, partdefid oid, partattrs int2vector,
    partclass oidvector, partcollation oidvector, partexprs text
) WITH (oid = 3350);
CREATE TABLE pg_publication (
    oid oid, pubname name, pubowner oid, puballtables bool, pubinsert bool, pubupdate bool,
    pubdelete bool, pubtruncate bool, pubviaroot bool
) WITH (oid = 6104);
CREATE TABLE pg_publication_namespace (oid oid, pnpubid oid, pnnspid oid) WITH (oid = 6237);
CREATE TABLE pg_publication_rel (oid oid, prpubid oid, prrelid oid, prqual text, prattrs int2vector)
WITH (oid = 6106);
CREATE TABLE pg_range (
    rngtypid oid, rngsubtype oid, rngmultitypid oid, rngcollation oid, rngsubopc oid,
    rngcanonical regproc, rngsubdiff regproc
) WITH (oid = 3541);
CREATE TABLE pg_seclabels (
    objoid oid, classoid oid, objsubid int4, objtype text, objnamespace oid, objname text,
    provider text, label text
);
CREATE TABLE pg_shseclabel (objoid oid, classoid oid, provider text, label text) WITH (oid = 3592);
CREATE TABLE pg_stat_wal_receiver (pid int4, status text);
CREATE TABLE pg_statistic_ext (
    oid oid, stxrelid oid, stxname name, stxnamespace oid, stxowner oid, stxstattarget int4,
    stxkeys int2vector, stxkind "char"[], stxexprs text
) WITH (oid = 3381);
CREATE TABLE pg_subscription (
    oid oid, subdbid oid, subname name, subowner oid, subenabled bool, subbinary bool, substream bool,
    subtwophasestate "char", subdisableonerr bool, subconninfo text, subslotname name,
    subsynccommit text, subpublications text[]
) WITH (oid = 6100);
CREATE TABLE pg_transform (oid oid, trftype oid, trflang oid, trffromsql regproc, trftosql regproc)
WITH (oid = 3576);
CREATE TABLE pg_trigger (
    oid oid, tgrelid oid, tgparentid oid, tgname name, tgfoid oid, tgtype int2, tgenabled "char",
    tgisinternal bool, tgconstrrelid oid, tgconstrindid oid, tgconstraint oid, tgdeferrable bool,
    tginitdeferred bool, tgnargs int2, tgattr int2vector, tgargs bytea, tgqual text,
    tgoldtable name, tgnewtable name
) WITH (oid = 2620);
CREATE TABLE pg_ts_config (oid oid, cfgname name, cfgnamespace oid, cfgowner oid, cfgparser oid)
WITH (oid = 3602);
CREATE TABLE pg_ts_dict (
    oid oid, dictname name, dictnamespace oid, dictowner oid, dicttemplate oid, dictinitoption text
) WITH (oid = 3600);
CREATE TABLE pg_ts_parser (
    oid oid, prsname name, prsnamespace oid, prsstart regproc, prstoken regproc, prsend regproc,
    prsheadline regproc, prslextype regproc
) WITH (oid = 3601);
CREATE TABLE pg_ts_template (
    oid oid, tmplname name, tmplnamespace oid, tmplinit regproc, tmpllexize regproc
) WITH (oid = 3764);

CREATE VIEW pg_tables AS
SELECT nspname AS schemaname, relname AS tablename, pg_get_userbyid(relowner) AS tableowner,
       NULL::name AS tablespace, relhasindex AS hasindexes, false AS hasrules,
       false AS hastriggers, relrowsecurity AS rowsecurity
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind = 'r';

CREATE VIEW pg_views AS
SELECT nspname AS schemaname, relname AS viewname, pg_get_userbyid(relowner) AS viewowner,
       pg_get_viewdef(pg_class.oid) AS definition
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind = 'v';

CREATE VIEW pg_matviews AS
SELECT nspname AS schemaname, relname AS matviewname, pg_get_userbyid(relowner) AS matviewowner,
       NULL::name AS tablespace, false AS hasindexes, true AS ispopulated,
       pg_get_viewdef(pg_class.oid) AS definition
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind = 'm';

CREATE VIEW pg_indexes AS
SELECT nspname AS schemaname, t.relname AS tablename, i.relname AS indexname,
       NULL::name AS tablespace, pg_get_indexdef(indexrelid) AS indexdef
FROM pg_index
JOIN pg_class t ON t.oid = indrelid
JOIN pg_class i ON i.oid = indexrelid
JOIN pg_namespace ON pg_namespace.oid = t.relnamespace;

CREATE VIEW pg_sequences AS
SELECT nspname AS schemaname, relname AS sequencename, pg_get_userbyid(relowner) AS sequenceowner,
       seqtypid::regtype AS data_type, seqstart AS start_value, seqmin AS min_value,
       seqmax AS max_value, seqincrement AS increment_by, seqcycle AS cycle, seqcache AS cache_size,
       CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE')
            THEN pg_sequence_last_value(seqrelid) END AS last_value
FROM pg_sequence
JOIN pg_class ON pg_class.oid = seqrelid
JOIN pg_namespace ON pg_namespace.oid = relnamespace;

CREATE VIEW pg_policies AS
SELECT nspname AS schemaname, relname AS tablename, polname AS policyname,
       CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END AS permissive,
       CASE WHEN polroles = '{0}' THEN '{public}'::name[]
            ELSE ARRAY(SELECT rolname FROM pg_roles WHERE oid = ANY (polroles) ORDER BY 1) END AS roles,
       CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                   WHEN 'd' THEN 'DELETE' ELSE 'ALL' END AS cmd,
       polqual AS qual, polwithcheck AS with_check
FROM pg_policy
JOIN pg_class ON pg_class.oid = polrelid
JOIN pg_namespace ON pg_namespace.oid = relnamespace;

-- No verifier is shown, even to a superuser.
CREATE VIEW pg_authid AS
SELECT oid, rolname, rolsuper, rolinherit, rolcreaterole, rolcreatedb, rolcanlogin, rolreplication,
       rolbypassrls, rolconnlimit, NULL::text AS rolpassword, rolvaliduntil
FROM pg_roles;

CREATE VIEW pg_user AS
SELECT rolname AS usename, oid AS usesysid, rolcreatedb AS usecreatedb, rolsuper AS usesuper,
       rolreplication AS userepl, rolbypassrls AS usebypassrls, rolpassword AS passwd,
       rolvaliduntil AS valuntil, rolconfig AS useconfig
FROM pg_roles
WHERE rolcanlogin;

CREATE TABLE pg_stat_activity (
    datid oid DEFAULT 5, datname name, pid int4, leader_pid int4 DEFAULT NULL, usesysid oid,
    usename name, application_name text, client_addr text, client_hostname text,
    client_port int4 DEFAULT NULL, backend_start timestamptz, xact_start timestamptz,
    query_start timestamptz, state_change timestamptz, wait_event_type text, wait_event text,
    state text, backend_xid int8 DEFAULT NULL, backend_xmin int8 DEFAULT NULL,
    query_id int8 DEFAULT NULL, query text, backend_type text DEFAULT 'client backend'
);
