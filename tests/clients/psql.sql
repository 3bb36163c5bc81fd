\set ECHO all
\dn
\dt shop.*
\dv shop.*
\df shop.*
\d shop.orders
\d+ shop.orders
\d+ shop.sales
\dp shop.sales
\du
\l
\o /dev/null
\d
\d+
\d+ hits
\dt+
\dv+
\df+
\dn+
\du+
\l+
\o
SELECT * FROM shop.orders ORDER BY id \gdesc
BEGIN;
\copy shop.orders (id, ts, item) from stdin csv header
id,ts,item
4,2024-03-11 08:00+01,"cup, blue"
\.
\copy (SELECT * FROM shop.orders ORDER BY id) to stdout csv header
ROLLBACK;
\set FETCH_COUNT 2
SELECT id FROM shop.orders ORDER BY id;
