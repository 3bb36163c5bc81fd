-- Fourteen million product events over `{days}` days, in order of time. Sessions have five events on
-- average and may run over midnight, and visitors return.

-- Random bits that follow from the seed and the purpose, and a number in [0, 1) made of them.
CREATE MACRO bits(seed, purpose) AS hash(xor(seed::ubigint, hash(purpose)));
CREATE MACRO chance(seed, purpose) AS bits(seed, purpose) % 1000003 / 1000003;
-- A number below n, of which the small ones are much the most likely.
CREATE MACRO skewed(seed, purpose, n) AS floor(pow(n + 1, chance(seed, purpose)))::int - 1;
CREATE MACRO random_id(seed, purpose) AS (bits(seed, purpose) >> 1)::bigint;
CREATE MACRO page_url(n) AS '/' || ['guides', 'news', 'store'][n % 3 + 1] || '/shelf-' || n % 60 || '/story-' || n;

CREATE VIEW sessions AS
SELECT s, floor(pow(chance(s, 'who'), 2) * 930000 * {size})::bigint AS v,
       (bits(s, 'start') % ({days} * 86400000))::bigint AS start_ms,
       1 + floor(ln(1 - chance(s, 'length')) / ln(0.8))::int AS length
FROM range((2800000 * {size})::bigint) AS all_sessions (s);

CREATE VIEW events AS
WITH steps AS (
    SELECT s, v, s * 1000 + step AS e, start_ms + step * 60000 + (bits(e, 'gap') % 60000)::bigint AS ms
    FROM (SELECT *, unnest(range(length)) AS step FROM sessions)
    WHERE ms < {days} * 86400000 ORDER BY ms, e
)
SELECT timestamptz '2026-05-04' + to_milliseconds(ms) AS ts,
       skewed(v, 'app', 200) + 1 AS app,
       random_id(v, 'visitor') AS visitor,
       random_id(s, 'session') AS visit,
       CASE WHEN dice < 0.78 THEN 'view' WHEN dice < 0.92 THEN 'tap' WHEN dice < 0.965 THEN 'basket'
            WHEN dice < 0.987 THEN 'address' ELSE 'order' END AS kind,
       page_url(skewed(e, 'url', 50000)) AS url,
       CASE WHEN chance(s, 'direct') > 0.3 THEN 'site' || skewed(s, 'referrer', 3000) || '.example' END AS referrer,
       'region ' || skewed(v, 'region', 190) AS region,
       ['phone', 'computer', 'tablet'][skewed(v, 'platform', 3) + 1] AS platform,
       CASE WHEN dice < 0.78 THEN exp(4.3 + 1.3 * (chance(e, 'a') + chance(e, 'b') + chance(e, 'c') * 1.4))::int END AS wait_ms,
       CASE WHEN dice >= 0.987 THEN (1 + chance(e, 'price') * 400)::decimal(12, 2) END AS price,
       json_object('product', skewed(e, 'product', 20000), 'depth', bits(e, 'depth') % 101, 'arm', ['a', 'b', 'c'][v % 3 + 1]) AS details
FROM (SELECT *, chance(e, 'kind') AS dice FROM steps);

CREATE VIEW pages AS
SELECT page_url(n) AS url, 'shelf ' || n % 60 AS shelf FROM range(50000) AS all_pages (n);

CREATE VIEW accounts AS
SELECT random_id(v, 'visitor') AS visitor, ['free', 'solo', 'group', 'company'][skewed(v, 'tier', 4) + 1] AS tier
FROM range((930000 * {size})::bigint) AS all_visitors (v) WHERE chance(v, 'account') < 0.25;

CREATE VIEW sampled AS SELECT visitor FROM accounts ORDER BY visitor LIMIT 9;
