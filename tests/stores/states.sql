-- Materialized views over every mergeable aggregate, and over the functions that depend on a list
-- which a dependency keeps. Each view is ordered by k when it is read.
CREATE TABLE t (ts timestamptz NOT NULL, k text, n bigint, x float8, d numeric(10, 2), url text, agent text)
    PARTITION BY RANGE (ts);
INSERT INTO t VALUES
    ('2026-03-01 10:00Z', 'a', 1, 0.5, 1.25, 'https://www.bbc.co.uk/news', 'Mozilla/5.0 Firefox/130.0'),
    ('2026-03-01 11:00Z', 'a', 2, 1.5, 2.50, 'https://user.github.io/', 'Googlebot/2.1'),
    ('2026-03-01 12:00Z', 'b', 1, 4, NULL, NULL, NULL),
    ('2026-03-02 10:00Z', 'a', 3, 2.5, 3.75, 'example.com/a', 'curl/8.0'),
    ('2026-03-02 11:00Z', 'b', 6, 8, 9.00, 'https://a.b.example.org', 'Mozilla/5.0 Chrome/128.0 Safari/537.36');

CREATE MATERIALIZED VIEW exact AS
SELECT k, count(*) AS rows, count(DISTINCT n) AS numbers, approx_count_distinct(n), sum(n) AS n, sum(d) AS d, avg(d),
       min(x), max(url), bool_and(n > 1), bool_or(n > 1), bit_and(n), bit_or(n), bit_xor(n), first(x, ts), last(x, ts),
       funnel_depth(ts, n, interval '2 days')
FROM t GROUP BY k;

CREATE MATERIALIZED VIEW floats AS
SELECT k, round(sum(x)::numeric, 6) AS sum, round(avg(x)::numeric, 6) AS avg, round(stddev(x)::numeric, 6) AS stddev,
       round(var_pop(x)::numeric, 6) AS var_pop, round(corr(x, n)::numeric, 6) AS corr,
       round(covar_samp(x, n)::numeric, 6) AS covar, round(regr_slope(x, n)::numeric, 6) AS slope
FROM t GROUP BY k;

CREATE MATERIALIZED VIEW keys AS
SELECT concat_ws(' ', url_domain(url), browser_family(agent), ts AT TIME ZONE 'America/Vancouver') AS k, count(*)
FROM t GROUP BY 1;
