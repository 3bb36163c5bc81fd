-- For psql: gives agents a role that can only add metrics. It may be run again, as for a new password.
\set ON_ERROR_STOP on
\getenv password SKEIN_AGENT_PASSWORD

SELECT 'CREATE ROLE agent' WHERE NOT EXISTS (SELECT 1 FROM pg_roles WHERE rolname = 'agent') \gexec
ALTER ROLE agent LOGIN PASSWORD :'password';
GRANT INSERT ON metrics TO agent;
