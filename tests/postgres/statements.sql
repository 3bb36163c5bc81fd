-- Statements whose answers, or errors, must be PostgreSQL's. The tables are those of generate.py.

-- Literals and numbers
SELECT -2147483648, 2147483648, -9223372036854775808, 9223372036854775808, 1e3, 1.5e-3, .5, 5.;
SELECT -2 ^ 2, 2 ^ 3 ^ 2, - - 1, 7 % -3, 5 / -2, 1 << 4, 255 >> 2, 6 & 3, 6 | 3, 6 # 3, ~5, @ -4, |/ 16;
SELECT 1::int2 + 1::int2, 1::int2 + 1, 1::real + 1, 1::real * 2::real, 1 + 1::int8, 1.5 + 1::real;
SELECT 32767::int2 + 1::int2;
SELECT 9223372036854775807 + 1;
SELECT (-2147483648) / -1;
SELECT abs(-2147483648);
SELECT 1e308::float8 * 10;
SELECT 1e300::float8, 1e-60::float8, 0.1::real::numeric, 0.1::float8::numeric, 1e15::float8::numeric;
SELECT 2.5::int, 3.5::int, 2.5::float8::int, -0.5::int, 1.005::numeric(4,2), 12::numeric(5,2)::text;
SELECT 12345.678::numeric(5,2);
SELECT 1e10::int;
SELECT 1 / 3.0, 10 / 4.0, 100000 / 3.0, 0.00001 / 3, 1 / 7.0000000000000000000001, -22 / 7.0, 0 / 3.0;
SELECT 5.5 % 2, -5.5 % 2, div(9.9, 2), mod(9, 4), gcd(12, 18), lcm(4, 6), factorial(20), sign(-2.5);
SELECT floor(-7 / 2.0), floor(7 / -2.0), ceil(-0.5), trunc(-1.999, 2), round(15, -1), round(2.5::float8);
SELECT sqrt(2.0), sqrt(1e10), sqrt(0.0004), exp(1.0), exp(10.5), exp(-3.0), ln(2.0), ln(1.05), ln(1e9);
SELECT log(100.0), log(2, 1024), log(2.0, 10.0), 2.0 ^ 10, 1.05 ^ 12, 2.0 ^ 0.5, 10.0 ^ -3, (-1.5) ^ 3, 1.001 ^ 365;
SELECT sqrt(-1);
SELECT ln(0);
SELECT 1.0 / 0;
SELECT 5 % 0;
SELECT pi(), degrees(1), radians(90), sin(1), atan2(1, 2), cbrt(27), exp(1), log10(1000), scale(1.50);
SELECT 'NaN'::float8 = 'NaN', 'NaN'::float8 > 'Infinity', 0::float8 = '-0'::float8, '-0'::float8 < 0;
SELECT x, count(*) FROM (VALUES (0::float8), ('-0'), (round(-0.2::float8))) t(x) GROUP BY 1;
SELECT count(*) FROM visits WHERE round(load / 100) = 0;
SELECT x FROM (VALUES ('NaN'::float8), (1), ('Infinity'::float8 - 'Infinity'), (NULL), ('-Infinity')) t(x) ORDER BY 1;
SELECT 1234567890123456789012345678901234.56::numeric(38,2), 99999999999999999999 * 99999999999999999;
SELECT sum(x), avg(x) FROM (VALUES (9223372036854775807), (9223372036854775807), (1)) t(x);
SELECT CASE WHEN false THEN 1 / id ELSE 0 END, coalesce(1, 1 / (id - id)) FROM visits WHERE id = 1;
SELECT id, CASE WHEN ms <> 0 AND status <> 200 THEN 10 / (status - 200) END FROM visits;
SELECT count(*) FROM visits WHERE status <> 200 AND 1000 / (status - 200) > 3;
SELECT count(*) FROM visits WHERE ms < 2.5 OR ms >= 100.5 AND ms <> 7.7 AND ms < 3000000000 AND revenue > 1.005;
SELECT id FROM (SELECT id, CASE WHEN paid THEN page ELSE ms::text END AS t FROM visits) v WHERE t ~ '^\d+$' AND t::int > 400;
SELECT id, status = 200 OR ms / (status - 200) > 1, num_nulls(ms, page), num_nonnulls(paid, NULL) FROM visits;
SELECT sum(1000 / (status - 200)), max(ln(ms)) FROM visits WHERE status <> 200 AND ms > 0;
SELECT sum(1000 / (status - 200)) FILTER (WHERE status <> 200), sum(CASE WHEN status <> 200 THEN 1000 / (status - 200) END) FROM visits;
SELECT 1000 / (status - 200), count(*) FROM visits WHERE paid IS NULL AND status > 200 GROUP BY 1;
SELECT nullif(1, 1.0), nullif(2, 1.0), nullif('a', 'b'), greatest(1, 2.5, NULL), least('b', 'a'), coalesce(NULL, '1.25', 3.0);
SELECT true::int, 5::bool, 'yes'::bool, int4('12'), float8(3), text(12), '12'::text::int8, ' 1.50 '::numeric;
SELECT 1 = 'a';
SELECT 1 + true;
SELECT page + 1 FROM visits;
SELECT page = 1 FROM visits;
SELECT CASE WHEN true THEN 1 ELSE 'a'::text END;
SELECT 1 WHERE 1;
SELECT true::date;
SELECT 1::nosuch;

-- Precedence
SELECT 1 IS DISTINCT FROM 2 AND false, NULL IS NOT DISTINCT FROM NULL OR false, NOT 1 = 2, 1 = 1 IS TRUE;
SELECT 'a' || 'b' = 'ab', true = 'a' ~ 'a', 1 + 2 || 'x', 2 BETWEEN 1 AND 3 AND true, NULL ISNULL, 1 NOTNULL;
SELECT 'a' OPERATOR(pg_catalog.~) '^a' COLLATE pg_catalog.default, 'a'::text COLLATE "C" < 'B';
SELECT path, line, point, name, value, type, date, text FROM (VALUES (1, 2, 3, 4, 5, 6, 7, 8)) t(path, line, point, name, value, type, date, text);
SELECT 1 AS "select", 2 AS from, 3 "a b", E'a\tb\\', $$it's$$, $x$a$$b$x$, U&'\00e9', 1 /* a /* nested */ note */ + 1;
SELECT 1+-2, 3*-1, 2<-1, 1=-1, 4/-2, 5%-3, 'a'||-1, 2^-1, 1>=-1, 1<>-1;
SELECT 1,;
SELECT count(*) FROM visits WHERE;

-- Text
SELECT left('abc', -1), right('abc', -1), substr('abcdef', 0, 3), substr('abc', -5), substring('abcdef' from 2 for 3), substring('abc' for 2);
SELECT trim(both 'x' from 'xax'), trim(leading from '  a '), trim(trailing 'ab' from 'cab'), btrim('xyax', 'xy'), trim('  a ');
SELECT position('c' in 'abéc'), overlay('abcdef' placing 'XY' from 2 for 3), translate('abc', 'ab', 'x'), reverse('aé'), repeat('ab', 2);
SELECT lpad('abc', 2), rpad('a', 4, 'xy'), initcap('hello wORLD o''neil 1st'), upper('straße é'), ascii('é'), chr(233), to_hex(255);
SELECT split_part('a/b/c', '/', -1), split_part('a', '', 1), starts_with('abc', 'ab'), octet_length('é'), char_length('é');
SELECT format('%I.%I %L %s %%|%5s|%-5s|%1$s', 'a b', 'select', 'it''s', NULL, 'x', 'y'), quote_ident('Ab'), quote_literal(12), quote_nullable(NULL);
SELECT parse_ident('"My Schema".Tbl'), parse_ident('a.b(c)', false), (parse_ident('x.y'))[2];
SELECT concat(true, 1.50, DATE '2024-01-02', ARRAY[1, 2], NULL), true || 'x', 'x' || 1.50, 'a' || DATE '2024-01-02';
SELECT 'abc'::char(5), 'abc'::char(5) || 'x', length('ab '::char(5)), 'abcdef'::char(2), 'a'::char(3) = 'a  ', 12345::varchar(3);
SELECT '\x00ff'::bytea, length('\x00ff'::bytea), encode('abc', 'base64'), decode('6162', 'hex'), encode(sha256('a'), 'hex'), md5('a'), convert_from('\x61', 'UTF8');
SELECT 'a_b' LIKE 'a\_b', 'axb' LIKE 'a\_b', 'a%' LIKE 'a#%' ESCAPE '#', 'a\b' LIKE 'a\b' ESCAPE '', 'É' ILIKE 'é', E'a\nb' LIKE 'a%', 'a' NOT LIKE NULL;
SELECT count(*) FILTER (WHERE page LIKE '%'), count(*) FILTER (WHERE page NOT LIKE '%'), count(*) FILTER (WHERE page LIKE '\/home'), count(*) FILTER (WHERE page LIKE visitor) FROM visits;
SELECT 'abc' LIKE ANY (ARRAY['x%', 'a%']), 'abc' NOT ILIKE ALL (ARRAY['X%', 'A%']), 'abc' ~ ANY ('{^b,c$}');
SELECT 'abc' SIMILAR TO '%(b|d)%', 'abc' SIMILAR TO 'a', 'a.c' SIMILAR TO 'a._', 'ab' NOT SIMILAR TO '[a-c]+';
SELECT 'a word' ~ '\mword\M', 'a{' ~ 'a{', 'a]' ~ '[]]', 'é' ~ '^[[:alpha:]]$', E'a\nb' ~ 'a.b', '[' ~ '[[]', 'a-1' ~ '^[\w\-]+\d$';
SELECT regexp_replace('abab', '(a)(b)', '\2\1$1'), regexp_replace('aAa', 'a', '', 'gi'), regexp_replace('abc', '', '-', 'g'), regexp_replace('a', 'a', '');
SELECT regexp_match('a=1', '(\w)=(\d)(x)?'), (regexp_match('a', 'b'))[1], regexp_split_to_array('a, b,c', ',\s*'), regexp_split_to_array('abc', ''), regexp_count('aaa', 'a');
SELECT regexp_matches('a1 b2', '([a-z])(\d)', 'g');
SELECT m[1] FROM regexp_matches('a1 b2', '[a-z]', 'g') m;
SELECT 'a' ~ '(';
SELECT string_to_array('a,b,,c', ','), string_to_array('', ','), string_to_array('ab', NULL), string_to_array('a,x', ',', 'x');
SELECT 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid, length(gen_random_uuid()::text), random() < 1;
SELECT repeat('x', 2000000000);

-- Templates
SELECT to_char(TIMESTAMP '2024-03-05 14:07:09.012345', 'MONTH Month mon DAY Dy DDD D ID WW W IW CC J Q RM Y,YYY YY HH HH12 am P.M. MS US FF2 SSSS DDth "quoted Y" BC');
SELECT to_char(interval '1 day 26:03:04', 'DD HH24:MI:SS'), to_char(TIME '07:05', 'HH24:MI'), to_char(now(), '') IS NULL, to_char(TIMESTAMPTZ '2024-01-01', 'TZ OF TZH:TZM');
SELECT to_timestamp('05 Dec 2000', 'DD Mon YYYY'), to_timestamp('20240310 1:02 PM', 'YYYYMMDD HH12:MI AM'), to_timestamp('2024/3/9', 'YYYY-MM-DD HH24'), to_timestamp('2024-01-01 10:00:01.5 -03:30', 'YYYY-MM-DD HH24:MI:SS.MS TZH:TZM');
SELECT to_date('24-02', 'YY-MM'), to_date('2024-10-1', 'IYYY-IW-ID'), to_date('2024 060', 'YYYY DDD'), to_date('March 5th, 2024', 'Month DDth, YYYY'), to_timestamp('2024-03-10T01:02:03Z', 'YYYY-MM-DD"T"HH24:MI:SS"Z"');
SELECT to_date('2024-02-30', 'YYYY-MM-DD');
SELECT to_date('x', 'YYYY');
SELECT x, to_char(x, '9,999.99'), to_char(x, 'FM9999.99'), to_char(x, '0000'), to_char(x, 'S999.0'), to_char(x, '999D9S'), to_char(x, 'FM990.0%'), to_char(x, '9999PR'), to_char(x, 'MI9999'), to_char(x, 'L999G999'), to_char(x, 'FM999th'), to_char(x, 'SG9999'), to_char(x, '9.9') FROM (VALUES (0), (0.5), (-0.001), (12), (-12.345), (1234.5), (123456)) t(x);
SELECT to_char(0.1::float8, '0.999'), to_char(2.5::float8, '9'), to_char(12345678901, 'FM999,999,999,999'), to_number('1,234.50', '9,999.99'), to_number('-12', 'S99');

-- Dates, times and intervals
SELECT interval '1' day, interval '2' hour, '1 day'::interval = '24 hours', interval '1 mon' > '29 days', -interval '1 day 2 hours', interval '1 month' * 1.5, interval '1 year' / 7;
SELECT justify_hours('50 hours'), justify_days('65 days'), justify_interval('1 mon -1 hour'), make_interval(days => 3, hours => 4), make_interval(1, 2), date_trunc('hour', interval '1 day 02:30');
SELECT extract(epoch from interval '1 year 2 mons 3 days 04:05:06.5'), extract(day from interval '40 days'), extract(hour from interval '30 hours'), extract(month from interval '14 months'), date_part('epoch', interval '1 hour');
SELECT age(TIMESTAMP '2024-03-01', TIMESTAMP '2023-01-31'), age(DATE '2020-02-29', DATE '2024-03-10'), age(TIMESTAMP '2024-03-10 01:00', TIMESTAMP '2024-02-10 02:00');
SELECT x FROM (VALUES (interval '1 day'), ('25 hours'), ('1 mon'), ('-1 hour'), ('23 hours')) t(x) ORDER BY 1;
SELECT min(x), max(x), sum(x), avg(x), greatest(min(x), '2 hours'), percentile_cont(0.4) WITHIN GROUP (ORDER BY x), percentile_disc(0.5) WITHIN GROUP (ORDER BY x) FROM (VALUES (interval '1 day'), ('25 hours'), ('1 mon'), ('-1 hour')) t(x);
SELECT count(DISTINCT x) FROM (VALUES (interval '1 day'), ('24 hours')) t(x);
SELECT count(*) FROM (SELECT x FROM (VALUES (interval '1 day'), ('24 hours')) t(x) GROUP BY x) g;
SELECT count(*) FROM (SELECT interval '1 day' UNION SELECT '24 hours') g;
SELECT DATE '2024-03-10' + TIME '01:02', TIME '23:00' + interval '2 hours', TIME '03:00' - TIME '04:30', DATE '2024-03-10' - TIMESTAMP '2024-03-08 12:00', TIMESTAMP '2024-03-10 01:02:03.6'::timestamp(0), TIMESTAMP '2024-03-10 01:02'::time;
SELECT extract(century from DATE '2000-12-31'), extract(decade from DATE '2024-01-01'), extract(isoyear from DATE '2024-12-30'), extract(microseconds from TIME '01:02:03.5'), extract(julian from DATE '2024-01-01'), extract('year' from DATE '2024-01-01'), date_trunc('century', TIMESTAMP '2024-05-05'), date_trunc('decade', TIMESTAMP '2024-05-05');
SELECT extract(hour from DATE '2024-01-01');
SELECT date_trunc('fortnight', now());
SELECT make_date(2024, 2, 29), make_time(1, 2, 3.5), make_timestamp(2024, 1, 2, 3, 4, 5), make_timestamptz(2024, 7, 1, 12, 0, 0, 'Europe/Paris'), to_timestamp(-1.5), isfinite(DATE 'infinity');
SELECT TIMESTAMP '0001-01-01', DATE '9999-12-31' + 1, 'infinity'::timestamptz > now(), '-infinity'::date::timestamp, 'epoch'::timestamptz, 'today'::date = current_date, 'tomorrow'::date - 'yesterday'::date, localtimestamp = now()::timestamp;
SELECT (DATE '2024-01-01', DATE '2024-02-01') OVERLAPS (DATE '2024-01-31', DATE '2024-03-01'), TIMESTAMPTZ '2024-01-01 00:00+00' AT TIME ZONE '+03', TIMESTAMPTZ '2024-01-01 00:00+00' AT TIME ZONE interval '3 hours', DATE '2024-01-01' AT TIME ZONE 'EST';
SELECT now() AT TIME ZONE 'Mars/Base';
SET TIME ZONE 'Europe/Berlin';
SELECT TIMESTAMPTZ '2026-10-25 02:30:00', TIMESTAMPTZ '2026-03-29 02:30:00', TIMESTAMPTZ '2026-10-24 12:00' + interval '1 day', TIMESTAMPTZ '2026-10-24 12:00' + interval '24 hours', date_trunc('hour', TIMESTAMPTZ '2026-10-25 00:30+00'), extract(timezone_hour from TIMESTAMPTZ '2026-07-01'), to_char(TIMESTAMPTZ '2026-07-01', 'TZ OF'), to_json(TIMESTAMPTZ '2026-07-01');
SELECT * FROM generate_series(TIMESTAMPTZ '2026-10-24', '2026-10-27', '1 day');
SELECT count(*) FILTER (WHERE ts::date = '2024-03-31'), count(*) FILTER (WHERE ts::date IN ('2024-03-10', '2024-04-01')), count(*) FILTER (WHERE date_trunc('day', ts) <= '2024-03-10 05:00'), count(*) FILTER (WHERE date_trunc('month', ts) <> '2024-03-02'), count(*) FILTER (WHERE day < ts) FROM visits;
SELECT id, count(*) OVER (ORDER BY ts RANGE BETWEEN interval '90 minutes' PRECEDING AND interval '1 hour' FOLLOWING) FROM visits;
SET TIME ZONE 'UTC';

-- Arrays, rows and sets
SELECT ARRAY[1.0, 2.5], ARRAY['a', NULL, 'b c'], ARRAY[]::int[], '{1,2}'::int[] || 3, 0 || ARRAY[1], ARRAY[1] || ARRAY[2], ARRAY['a'] || '{b}', ARRAY[1, 2]::text[], NULL::int[] || 1;
SELECT a[1], a[0], a[9], a[2:3], a[:1], a[3:], array_length(a, 1), cardinality(a), array_upper(a, 1), array_position(a, 30), array_remove(a, 20), array_replace(a, 10, NULL), array_to_string(a, '-'), a @> ARRAY[10], a && '{1,30}', a = ARRAY[10, 20, 30] FROM (VALUES (ARRAY[10, 20, 30]), ('{}'), (NULL)) t(a);
SELECT 1 = ANY ('{}'::int[]), 1 = ALL ('{}'::int[]), 1 = ANY ('{2,NULL}'), 1 <> ALL ('{2,NULL}'), NULL = ANY ('{1}'::int[]), 1 = ANY (NULL::int[]), 3 > ALL (ARRAY[1, 2]), 1 IN (2, NULL), 1 NOT IN (2, NULL);
SELECT id, status = ANY (ARRAY[ms, 200]), ms > ALL (ARRAY[id, status]), page <> ALL (string_to_array(page || ',x', ',')) FROM visits;
SELECT count(*) FROM visits WHERE status NOT IN (200, NULL) OR page IN ('/home', NULL);
SELECT (1, 2) < (1, 3), (1, NULL) = (1, NULL), (1, NULL) = (2, NULL), (1, 2) IN ((0, 0), (1, 2)), ROW(1, NULL) IS NULL, (1, 2) IS DISTINCT FROM (1, NULL), ROW(1, 'a b', NULL), (ROW(1, 2)).f2;
SELECT generate_series(1, 3), generate_series(1, 2), unnest(ARRAY['a']) || 'x';
SELECT generate_series(1, generate_series(1, 3));
SELECT * FROM generate_series(5, 1, -2) a, generate_series(1.0, 2, 0.5) b, generate_series(1, 0 + 1::int8);
SELECT * FROM generate_series(1, NULL);
SELECT * FROM unnest(ARRAY[1, 2], ARRAY['a']) WITH ORDINALITY AS t(x, y, n);
SELECT * FROM generate_series(3, 4) WITH ORDINALITY;
SELECT name, part, n FROM people, unnest(string_to_array(name, 'o')) WITH ORDINALITY p(part, n);
SELECT name, g FROM people LEFT JOIN LATERAL generate_series(30, least(age, 32)) g ON true;
SELECT * FROM lower('A'), abs(-1) x, regexp_split_to_table('a b', ' '), generate_subscripts(ARRAY[7, 8], 1) s;
SELECT (information_schema._pg_expandarray(ARRAY[5, 6])).n, (r).x FROM (SELECT information_schema._pg_expandarray(ARRAY[7]) AS r) t;
SELECT unnest(array_agg(DISTINCT country)), count(*) FROM visits;
SELECT 1 WHERE generate_series(1, 2) = 1;

-- JSON
SELECT '{"b": 1, "aa": [1, 2.50], "a": null, "b": 2}'::jsonb, '{"b":1,  "a":2}'::json, '[1, [2]]'::jsonb -> -1 -> 0, '{"a": "x\ny"}'::jsonb ->> 'a', '{"a": null}'::jsonb ->> 'a', '"s"'::jsonb #>> '{}', '{"a": [5]}'::json #> '{a,0}';
SELECT j @> '{"a": [1]}', j <@ j, j ?| ARRAY['x', 'a'], j ?& ARRAY['x', 'a'], j || '{"c": 1}', j - 'a', j #- '{a,0}', j = '{"b": {"c": true}, "a": [1,2]}', jsonb_typeof(j -> 'a'), jsonb_array_length(j -> 'a'), (j -> 'b' -> 'c')::bool, (j #> '{a,1}')::int, j['b']['c'], jsonb_extract_path_text(j, 'b', 'c'), jsonb_set(j, '{b,d}', '1'), jsonb_pretty(j) FROM (VALUES ('{"a": [1, 2], "b": {"c": true}}'::jsonb)) t(j);
SELECT to_jsonb('a'::text), to_json(ARRAY[1, 2]), json_build_object('a', 1, 2, NULL), jsonb_build_object('t', TIMESTAMP '2024-01-01'), json_build_array(1, 'x', true), jsonb_strip_nulls('{"a": null}'), jsonb_build_array();
SELECT row_to_json(p), to_jsonb(p.*) FROM people p WHERE name = 'ann';
SELECT json_agg(age ORDER BY age), jsonb_agg(p ORDER BY name), jsonb_object_agg(name, age), json_object_agg(name, age ORDER BY name) FROM people p WHERE name IS NOT NULL;
SELECT key, value, count(*) FROM visits, jsonb_each_text(tags) GROUP BY 1, 2;
SELECT * FROM jsonb_each('{"a": [1]}'), jsonb_array_elements('[1, "x"]') e, jsonb_object_keys('{"k": 1}') k, jsonb_array_elements_text('["y", null]') AS t(x);
SELECT e ->> 'a' FROM jsonb_array_elements('[{"a": 1}]') e;
SELECT tags, count(*) FROM visits GROUP BY tags ORDER BY tags;
SELECT '{'::jsonb;
SELECT ('"1"'::jsonb)::int;

-- Joins and names
SELECT * FROM people a JOIN people b USING (name);
SELECT *, a.name FROM (VALUES ('ann', 1), ('x', 2)) a(name, n) FULL JOIN people USING (name);
SELECT * FROM people NATURAL JOIN (SELECT 'ann' AS name, 1 AS k) t RIGHT JOIN (VALUES (1.0), (2)) u(k) USING (k);
SELECT a.name, b.name FROM people a LEFT JOIN (people b JOIN people c ON b.age = c.age) ON a.age < b.age;
SELECT p.name, count(v.id) FROM people p LEFT JOIN visits v ON v.visitor = p.name AND v.ms > (SELECT avg(ms) FROM visits w WHERE w.visitor = p.name) GROUP BY 1;
SELECT count(*) FROM people a JOIN people b ON a.name IS NOT DISTINCT FROM b.name JOIN people c ON c.age = b.age;
SELECT name FROM people a, people b;
SELECT x.name FROM people;
SELECT public.people.name, people.* FROM public.people;
SELECT name AS age FROM people ORDER BY age;
SELECT name FROM people ORDER BY -age, 1;
SELECT name FROM people ORDER BY 2;
SELECT DISTINCT name FROM people ORDER BY age;
SELECT FROM people;
SELECT (SELECT name FROM people WHERE age = 7), EXISTS (SELECT 1), ARRAY[1], (1 + 1)::text, age::text::int, CASE WHEN true THEN 1 ELSE age END, interval '1 day', DATE '2024-01-01', true, trim(name), current_date IS NULL FROM people;
TABLE people;

-- Grouping
SELECT ms / 100 * 100, count(*) FROM visits GROUP BY ms / 100;
SELECT status, status::int8, status::float8, count(*), count(*) + 1, sum(ms), sum(ms::int8) FROM visits GROUP BY 1, 2, 3;
SELECT 'x', 1, count(*) FROM visits GROUP BY 1, 2;
SELECT 'x', count(*) FROM visits WHERE false GROUP BY 1;
SELECT 1 FROM visits HAVING true;
SELECT count(*) FROM visits GROUP BY ();
SELECT country FROM visits GROUP BY country ORDER BY sum(ms) DESC;
SELECT upper(country), paid, grouping(upper(country), paid), count(DISTINCT page) FROM visits GROUP BY CUBE (upper(country), paid);
SELECT status, country, sum(ms) FROM visits GROUP BY GROUPING SETS ((status), (country), ()) HAVING sum(ms) > 0;
SELECT status, count(*) FROM visits WHERE false GROUP BY ROLLUP (status);
SELECT status, grouping(status) FROM visits GROUP BY status;
SELECT sum(DISTINCT status), avg(DISTINCT status), count(DISTINCT revenue), count(DISTINCT tags), array_agg(DISTINCT status), count(NULL), bit_or(status), every(paid), max(country), min(ARRAY[ms]) FROM visits;
SELECT variance(ms), stddev_pop(ms), stddev(revenue), stddev(load), corr(ms, load), covar_pop(ms, load), regr_slope(ms, id), regr_count(ms, id), sum(load::real), avg(id::int2) FROM visits;
SELECT stddev(ms), var_pop(ms), stddev(load), corr(ms, load), avg(ms), string_agg(page, ','), array_agg(id), percentile_cont(0.5) WITHIN GROUP (ORDER BY ms), json_agg(id) FROM visits WHERE id < 0;
SELECT stddev(id), var_pop(id), stddev(id::float8), corr(id, id) FROM visits WHERE id = 1;
SELECT percentile_cont(ARRAY[0.25, 0.5]) WITHIN GROUP (ORDER BY ms DESC), percentile_disc(ARRAY[0, 1]) WITHIN GROUP (ORDER BY page) FROM visits;
SELECT string_agg(name, ','), array_agg(age) FROM (SELECT * FROM people ORDER BY age DESC) sorted;
SELECT country, array_agg(id) FROM (SELECT id, country FROM visits ORDER BY ms, id) sorted GROUP BY 1;
SELECT (array_agg(page ORDER BY ts DESC, id))[1], array_agg(revenue ORDER BY id) FILTER (WHERE id < 4) FROM visits;
SELECT count(p.*), count(p), count(DISTINCT p), count(*) FILTER (WHERE p IS NULL), count(to_jsonb(p)) FROM visits LEFT JOIN people p ON name = visitor;
SELECT ts - seen, count(*), sum(ts - seen) FROM visits GROUP BY 1 HAVING ts - seen > '9 days' ORDER BY 1;
SELECT sum(count(*)) FROM visits;
SELECT 1 FROM visits WHERE count(*) > 1;
SELECT sum(page) FROM visits;
SELECT page FROM visits GROUP BY lower(page);

-- Windows
SELECT id, sum(ms) OVER w, avg(revenue) OVER (w ROWS 2 PRECEDING), last_value(id) OVER w, nth_value(id, 2) OVER w, cume_dist() OVER w, lag(ms, 1, id) OVER w FROM visits WINDOW w AS (PARTITION BY country ORDER BY id);
SELECT id, count(*) FILTER (WHERE paid) OVER (ORDER BY id), sum(id) OVER (ORDER BY ms RANGE BETWEEN 50 PRECEDING AND 10 FOLLOWING), count(*) OVER (ORDER BY status GROUPS 1 PRECEDING), min(page) OVER (ORDER BY id ROWS BETWEEN 2 FOLLOWING AND UNBOUNDED FOLLOWING), count(*) OVER (ORDER BY day RANGE interval '1 day' PRECEDING) FROM visits;
SELECT id, string_agg(country, '') OVER (ORDER BY id ROWS 2 PRECEDING), sum(ms) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 PRECEDING), avg(load) OVER (ORDER BY id ROWS 1 PRECEDING), bool_or(paid) OVER (ORDER BY id ROWS 1 PRECEDING), stddev(load) OVER (ORDER BY id ROWS 2 PRECEDING) FROM visits;
SELECT country, rank() OVER (ORDER BY count(*) DESC), sum(sum(ms)) OVER () FROM visits GROUP BY 1;
SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY country ORDER BY ms DESC, id) AS n FROM visits) t WHERE n <= 2;
SELECT name, row_number() OVER () FROM (SELECT name FROM people ORDER BY age DESC) t;
SELECT rank() FROM visits;
SELECT 1 FROM visits WHERE rank() OVER () = 1;

-- Subqueries
SELECT name, (SELECT id FROM visits WHERE visitor = name ORDER BY ts DESC, id LIMIT 1), (SELECT count(*) + 1 FROM visits WHERE ms < age), EXISTS (SELECT FROM visits WHERE visitor = name), name IN (SELECT visitor FROM visits), age > ALL (SELECT ms FROM visits WHERE visitor = name), ARRAY(SELECT id FROM visits WHERE visitor = name AND id < 20 ORDER BY ms, id) FROM people;
SELECT name, (SELECT id FROM visits WHERE visitor = name) FROM people;
SELECT (SELECT 1 WHERE false), (SELECT 1 WHERE false) IS NULL, (SELECT name), (SELECT (SELECT age + 1)), (SELECT max(ms) FROM visits WHERE visitor = name HAVING count(*) > 99) FROM people;
SELECT name FROM people p WHERE NOT EXISTS (SELECT FROM visits v WHERE v.visitor = p.name AND EXISTS (SELECT FROM people q WHERE q.age < p.age AND q.age < v.ms));
SELECT name FROM people WHERE age NOT IN (SELECT ms FROM visits WHERE ms > 0) OR name IN (SELECT visitor FROM visits WHERE ms > age);
SELECT name FROM people WHERE name NOT IN (SELECT visitor FROM visits WHERE visitor <> 'cy');
SELECT name FROM people WHERE name NOT IN (SELECT visitor FROM visits WHERE false);
SELECT id FROM visits WHERE (visitor, ms) IN (SELECT visitor, max(ms) FROM visits GROUP BY 1) AND (id, 1) NOT IN (SELECT age, 1 FROM people WHERE age > 0);
SELECT id FROM visits WHERE page IN (SELECT page FROM visits GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 2) AND revenue > (SELECT avg(revenue) FROM visits) AND id = ANY (SELECT age::int8 FROM people UNION SELECT generate_series(1, 60));
SELECT visitor, (SELECT age FROM people WHERE name = visitor), sum((SELECT count(*) FROM people WHERE age < ms)) FROM visits GROUP BY visitor HAVING count(*) > (SELECT count(*) FROM people WHERE name <> visitor);
SELECT (SELECT age FROM people WHERE name = visitor) AS a, count(*) FROM visits GROUP BY 1;
SELECT (SELECT age FROM people WHERE name = page) FROM visits GROUP BY visitor;
SELECT name FROM people ORDER BY (SELECT count(*) FROM visits WHERE visitor = name), name;
SELECT name, t.* FROM people LEFT JOIN LATERAL (SELECT page, count(*), rank() OVER (ORDER BY count(*)) FROM visits WHERE visitor = name GROUP BY 1 UNION ALL SELECT name, age, 0) t ON t.count > 3;
SELECT name, CASE WHEN name = 'zed' THEN (SELECT id FROM visits WHERE visitor = name) END FROM people;
SELECT (SELECT string_agg(x::text, ',') FROM unnest(a) x WHERE x > 1) FROM (VALUES (ARRAY[1, 2, 3]), (NULL)) t(a);
SELECT * FROM (VALUES ((SELECT 1), 'a'), (2, NULL)) t, LATERAL (VALUES (t.column1 + 1)) u;
SELECT (SELECT 1, 2);

-- Set operations, WITH and limits
SELECT 1 UNION SELECT '2' UNION ALL SELECT 2.5 UNION ALL SELECT NULL ORDER BY 1 DESC;
SELECT status FROM visits INTERSECT ALL SELECT status FROM visits WHERE paid EXCEPT SELECT 404;
SELECT 1 UNION ALL SELECT 2 INTERSECT SELECT 3;
(SELECT id FROM visits ORDER BY ms, id LIMIT 2) UNION ALL (SELECT age FROM people ORDER BY 1 LIMIT 1) ORDER BY id LIMIT 2;
SELECT 1 UNION SELECT 1, 2;
SELECT 1 UNION SELECT true;
VALUES (1, 'a'), (2.5, NULL) ORDER BY column1 DESC;
WITH a AS (SELECT name, age FROM people), b(n) AS MATERIALIZED (SELECT max(age) FROM a) SELECT x.name, y.name, n FROM a x JOIN a y ON x.age < y.age, b;
WITH people AS (SELECT name FROM people WHERE age > 9) SELECT * FROM people, (WITH people AS (SELECT 1) SELECT * FROM people) p;
WITH RECURSIVE t(n, path) AS (SELECT 1, ARRAY[1] UNION ALL SELECT n + 1, path || n FROM t WHERE n < 5) SELECT * FROM t;
WITH RECURSIVE t AS (SELECT 1.0 AS x UNION SELECT (x * 3) % 7 FROM t), u AS (SELECT 1 UNION SELECT 2) SELECT * FROM t, u;
WITH RECURSIVE d(day) AS (SELECT DATE '2024-03-09' UNION ALL SELECT day + 1 FROM d WHERE day < '2024-03-12') SELECT day, count(id) FROM d LEFT JOIN visits USING (day) GROUP BY 1;
WITH r AS (SELECT random() AS x) SELECT x = x, x - x FROM r;
SELECT status FROM visits ORDER BY status FETCH FIRST 2 ROWS WITH TIES;
SELECT id FROM visits ORDER BY id LIMIT ALL OFFSET 118;
SELECT id FROM visits ORDER BY id LIMIT NULL OFFSET 1.5 * 78;
SELECT id FROM visits ORDER BY id OFFSET 3 LIMIT '2';
SELECT 1 LIMIT -1;
