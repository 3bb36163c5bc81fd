-- What format 2 adds to contents.sql: archives, packs, deletion vectors, inline segments, sequences, indexes and policies.
CREATE TABLE visits (ts timestamptz, page text, visitor bigint, ms integer, score double precision, price numeric(8, 2))
PARTITION BY RANGE (ts);
INSERT INTO visits VALUES
    ('2001-01-01 10:00Z', 'home', 1, 10, 0.5, 1.25),
    ('2001-01-01 11:00Z', 'cart', 1, NULL, -2, 3),
    ('2001-01-02 10:00Z', 'home', 1, 20, 1.5, NULL),
    ('2001-01-02 11:00Z', 'home', 2, 60, 4, 2);
CREATE MATERIALIZED VIEW pages WITH (retention = '1000 years') AS
SELECT page, count(*) AS hits, count(DISTINCT visitor) AS visitors, round(avg(ms)) AS ms, round(stddev(ms)) AS spread,
       avg(score) AS score, min(score) AS least, max(ts) AS last, sum(price) AS price, bool_or(ms > 50) AS slow
FROM visits GROUP BY page;
ALTER TABLE visits SET (retention = '1 day');

-- Enough days for a manifest, which is replaced once, and has a later row beside it.
CREATE TABLE days (day date, n integer) PARTITION BY RANGE (day);
INSERT INTO days SELECT date '2026-01-01' + n % 64, n FROM generate_series(0, 64) n;

CREATE TABLE notes (n integer);
INSERT INTO notes VALUES (1), (2);
INSERT INTO notes VALUES (3), (4);
VACUUM;
DELETE FROM notes WHERE n = 1;
DELETE FROM days WHERE n = 64;
VACUUM;

DELETE FROM notes WHERE n = 2;
INSERT INTO notes VALUES (5);
INSERT INTO days VALUES ('2026-01-02', 100);

CREATE ROLE tenant;
CREATE TABLE orders (id serial, code text UNIQUE, took interval, client inet, at timestamptz(0));
INSERT INTO orders (code, took, client) VALUES ('a', '1 mon 2 us', '10.0.0.1/8'), ('b', NULL, NULL);
CREATE VIEW codes WITH (security_invoker) AS SELECT id, code, took, client FROM orders;
GRANT SELECT ON orders, codes TO tenant;
ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
CREATE POLICY first ON orders TO tenant USING (id = 1);
ALTER TABLE orders RENAME TO bookings;
ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO tenant;
