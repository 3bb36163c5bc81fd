-- For psql: gives Grafana a role that can only read. It may be run again, as for a new password.
\set ON_ERROR_STOP on
\getenv password SKEIN_GRAFANA_PASSWORD

SELECT 'CREATE ROLE grafana' WHERE NOT EXISTS (SELECT 1 FROM pg_roles WHERE rolname = 'grafana') \gexec
ALTER ROLE grafana LOGIN PASSWORD :'password';
GRANT pg_read_all_data TO grafana;
