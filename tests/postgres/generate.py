"""Seeded tables, and the kinds of query that analysts and their tools write over them.

A grammar maps each type to templates, whose `{type}` holes are filled in turn. It leaves out the
differences that docs/postgres.md lists, such as a numeric quotient cast to text.
"""

import random
import re
from datetime import UTC, datetime, timedelta

LEAVES = {
    "int": "status|ms|id|0|1|2|7|-3|60|1000",
    "bigint": "bytes|bytes|3000000000",
    "numeric": "revenue|revenue|0.5|2.25|-1.005|100.0|12.5",
    "float": "load|load|0.25::float8|3::float",
    "text": "page|visitor|country|'/home'|'ann'|''|'é x'",
    "bool": "paid|paid|true|false",
    "date": "day|day|DATE '2024-03-10'|DATE '2024-01-31'",
    "tz": "ts|ts|ts|TIMESTAMPTZ '2024-03-10 07:00+00'|'2024-03-31 02:30'::timestamptz",
    "local": "seen|seen|TIMESTAMP '2024-03-10 02:30'",
    "interval": "interval '1 day'|interval '90 minutes'|interval '1 month'|'-2 days 3 hours'::interval",
    "json": "tags",
    "unit": "'second'|'minute'|'hour'|'day'|'day'|'week'|'month'|'quarter'|'year'",
    "field": "year|quarter|month|week|day|dow|isodow|doy|hour|minute|second|epoch|epoch|milliseconds",
    "zone": "'UTC'|'Asia/Tokyo'|'America/Los_Angeles'|'Europe/London'",
    "op": "=|<>|<|<=|>|>=",
    "when": "'2024-03-10'|'2024-03-10T05:00:00Z'|'2024-03-30 23:15'|'2024-03-11 00:00+05:30'",
    "small": "0|1|2|3|-1",
    "picture": "'YYYY-MM-DD HH24:MI:SS'|'Dy, DD Mon YY'|'IYYY-IW'|'FMMonth FMDDth, HH12:MI am'|'Q DDD OF'",
    "digits": "'999,990.00'|'FM9999999.99'|'S0000'|'9999MI'|'FM$9,990.0'|'99.9PR'",
}

BRANCHES = {
    "int": "({int} + {int})|({int} - {int})|({int} * {int})|({int} / {int})|({int} % 7)|abs({int})"
    "|length({text})|{numeric}::int|{float}::int|({date} - {date})|strpos({text}, 'o')"
    "|extract({field} from {tz})::int|({json}->>'n')::int|{bool}::int|nullif({int}, {int})"
    "|width_bucket({numeric}, 0, 100, 5)|cardinality(string_to_array({text}, '/'))",
    "bigint": "({bigint} + {int})|({bigint} / 1024)|({int} * {bigint})|{int}::bigint",
    "numeric": "({numeric} + {numeric})|({numeric} * {numeric})|({numeric} - {int})|{int}::numeric"
    "|round({numeric} / {numeric}, 6)|round({numeric}, {small})|floor({numeric} / 7)|ceil({numeric})"
    "|trunc({numeric}, 1)|abs({numeric})|extract({field} from {tz})|extract({field} from {local})"
    "|extract(epoch from {interval})|round({float}::numeric, 3)|{numeric}::numeric(14,1)"
    "|({numeric} % 3)|round(100.0 * {int} / nullif({bigint}, 0), 2)"
    "|floor(extract(epoch from {tz})/300)*300",
    "float": "({float} + {numeric})|({float} * {int})|({float} / {float})|{numeric}::float8"
    "|sqrt(abs({float}))|round({float})|floor({int})|power({float}, 2)|date_part({unit}, {tz})"
    "|ln(abs({float}) + 1)|{bigint}::float",
    "text": "lower({text})|upper({text})|initcap({text})|left({text}, {small})|right({text}, {small})"
    "|substr({text}, {small}, 3)|split_part({text}, '/', 2)|replace({text}, 'o', '00')"
    "|concat({text}, '-', {int})|concat_ws(',', {text}, {date}, {bool})|lpad({text}, 6, '*')"
    "|trim({text})|{int}::text|{tz}::text|{date}::text|{interval}::text|({json}->>'host')"
    "|to_char({tz}, {picture})|to_char({local}, {picture})|to_char({numeric}, {digits})"
    "|to_char({int}, {digits})|regexp_replace({text}, '[aeiou]+', '<\\&>', 'g')|md5({text})"
    "|substring({text} from '/([a-z]+)')|format('%s=%L', {text}, {int})|nullif({text}, '')"
    "|({text} ‖ {text})|({text} ‖ {int})",
    "bool": "({bool} AND {bool})|({bool} OR {bool})|(NOT {bool})|({int} {op} {int})"
    "|({int} {op} {numeric})|({numeric} {op} {numeric})|({float} {op} {numeric})|({text} {op} {text})"
    "|({tz} {op} {when})|({tz} {op} {date})|({date} {op} {tz})|({date} {op} {when})"
    "|({local} {op} {tz})|({interval} {op} {interval})|({tz} BETWEEN {when} AND {when})"
    "|(ts::date {op} {when})|(date_trunc({unit}, ts) {op} {when})|({text} LIKE '/%o%')"
    "|({text} ILIKE 'A_N')|({text} ~ '^/(docs|home)')|({int} IN (200, 404, {int}))"
    "|({text} NOT IN ('ann', {text}))|({text} = ANY (ARRAY['bob', {text}]))|({text} IS NULL)"
    "|({numeric} IS NOT NULL)|({int} IS DISTINCT FROM {int})|({bool} IS NOT TRUE)"
    "|({json} ? 'geo')|({json} @> '{\"host\": \"a\"}')|({text} IN (SELECT name FROM people))"
    "|EXISTS (SELECT FROM people p WHERE p.name = visitor AND p.age > {int})",
    "date": "{tz}::date|{local}::date|({date} + {small})|date({tz})|date_trunc({unit}, {date})::date",
    "tz": "date_trunc({unit}, {tz})|({tz} + {interval})|({tz} - {interval})|{date}::timestamptz"
    "|({local} AT TIME ZONE {zone})|date_trunc('day', {tz}, {zone})|{local}::timestamptz"
    "|to_timestamp({bigint} % 2000000000)|date_bin('15 minutes', {tz}, '2024-01-01')",
    "local": "({tz} AT TIME ZONE {zone})|{tz}::timestamp|({date} + {interval})"
    "|date_trunc({unit}, {local})|({local} - {interval})",
    "interval": "({tz} - {tz})|({local} - {local})|({interval} * {small})|({interval} / 7)"
    "|({interval} + {interval})|age({local}, {local})|({int} * interval '1 second')",
    "json": "({json}->'geo')|jsonb_build_object('host', {text}, 'n', {int})",
}

VALUES = ["int", "bigint", "numeric", "float", "text", "bool", "date", "tz", "local", "interval"]
KEYS = ["int", "numeric", "text", "text", "bool", "date", "tz", "local"]

AGGREGATES = (
    "count(*)|count({text})|count(DISTINCT {text})|count(DISTINCT {int})|sum({int})|sum({bigint})"
    "|sum({numeric})|sum({float})|avg({int})|round(avg({numeric}), 8)|avg({float})|min({text})"
    "|max({tz})|min({date})|max({numeric})|bool_or({bool})|bool_and({bool})|avg(ts - seen)"
    "|max(ts - seen)|count(*) FILTER (WHERE {bool})|sum({numeric}) FILTER (WHERE {bool})"
    "|round(stddev({int}), 6)|var_pop(load)|string_agg({text}, ',' ORDER BY id)"
    "|string_agg(DISTINCT page, ' ' ORDER BY page)|array_agg({int} ORDER BY ts, id)"
    "|percentile_cont(0.9) WITHIN GROUP (ORDER BY {int})|mode() WITHIN GROUP (ORDER BY {text})"
    "|percentile_disc(0.5) WITHIN GROUP (ORDER BY {numeric})|sum(revenue) / count(*)"
)

WINDOWS = (
    "row_number() OVER (PARTITION BY {text} ORDER BY id)|rank() OVER (ORDER BY {int} DESC)"
    "|dense_rank() OVER (PARTITION BY {date} ORDER BY {text})|lag({tz}) OVER (ORDER BY id)"
    "|lead({int}, 2, 0) OVER (PARTITION BY visitor ORDER BY id)|ntile(4) OVER (ORDER BY id)"
    "|sum({numeric}) OVER (ORDER BY {date})|count(*) OVER (PARTITION BY {bool})"
    "|avg({int}) OVER (ORDER BY id ROWS BETWEEN 3 PRECEDING AND CURRENT ROW)"
    "|max({numeric}) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)"
    "|first_value({text}) OVER (PARTITION BY country ORDER BY id DESC)"
    "|count(*) OVER (ORDER BY ts RANGE BETWEEN interval '6 hours' PRECEDING AND CURRENT ROW)"
    "|percent_rank() OVER (ORDER BY {numeric})"
)

QUERIES = [
    "SELECT id, {value}, {value}, {value} FROM visits ORDER BY id",
    "SELECT id, {value} FROM visits WHERE {bool} ORDER BY id",
    "SELECT {aggregate}, {aggregate} FROM visits WHERE {bool}",
    "SELECT {key} AS k, {aggregate}, {aggregate} FROM visits GROUP BY 1 ORDER BY 1",
    "SELECT {key} a, {key} b, {aggregate} FROM visits WHERE {bool} GROUP BY a, b ORDER BY b DESC, a",
    "SELECT {key} AS k, {aggregate} FROM visits GROUP BY 1 HAVING count(*) > 2 ORDER BY k LIMIT 7",
    "SELECT country, paid, grouping(country), {aggregate} FROM visits GROUP BY ROLLUP (country, paid)",
    "SELECT id, {window}, {window} FROM visits WHERE {bool} ORDER BY id",
    "SELECT DISTINCT {key}, {key} FROM visits",
    "SELECT DISTINCT ON (1) {key}, id, {value} FROM visits ORDER BY 1, id DESC",
    "SELECT id, {value} AS v FROM visits ORDER BY v DESC NULLS LAST, id LIMIT 9 OFFSET 2",
    "SELECT name, {aggregate} FROM people LEFT JOIN visits ON visitor = name AND {bool} GROUP BY 1",
    "SELECT name, (SELECT {aggregate} FROM visits WHERE visitor = name OR ms < age) FROM people",
    (
        "SELECT name, v.* FROM people, LATERAL"
        " (SELECT id, {value} FROM visits WHERE visitor = name AND {bool} ORDER BY id LIMIT 2) v"
    ),
    "SELECT {int} FROM visits WHERE {bool} UNION SELECT {numeric} FROM visits",
    "SELECT {text} FROM visits EXCEPT ALL SELECT {text} FROM visits WHERE {bool}",
    (
        "WITH daily AS (SELECT {date} AS d, count(*) AS n FROM visits GROUP BY 1)"
        " SELECT d, n - lag(n) OVER (ORDER BY d), round(100.0 * n / sum(n) OVER (), 2) FROM daily"
    ),
]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def query(self):
        return self.fill(self.random.choice(QUERIES), 3).replace("‖", "||")

    def choose(self, choices):
        return self.random.choice(re.split(r"(?<!docs)\|", choices))

    def fill(self, template, depth):
        return re.sub(r"\{(\w+)\}", lambda hole: self.expression(hole[1], depth), template)

    def expression(self, kind, depth):
        if kind in ("aggregate", "window"):
            return self.fill(self.choose(AGGREGATES if kind == "aggregate" else WINDOWS), 1)
        if kind in ("value", "key"):
            kind = self.random.choice(VALUES if kind == "value" else KEYS)
        roll = self.random.random()
        if depth == 0 or kind not in BRANCHES or roll < 0.2:
            leaf = self.choose(LEAVES[kind])
            return f"({leaf})" if leaf.startswith("-") else leaf
        template = self.choose(BRANCHES[kind])
        if roll > 0.88 and kind != "json":
            choices = "coalesce(@, @)|CASE WHEN {bool} THEN @ ELSE @ END|greatest(@, @)|least(@, @)"
            template = self.choose(choices).replace("@", "{" + kind + "}")
        filled = self.fill(template, depth - 1)
        return f"({filled})" if filled.endswith("*300") else filled

    def tables(self, partitioned):
        """Visits around the spring clock changes of 2024, and the people who made them."""
        yield (
            "CREATE TABLE visits (id int, ts timestamptz, seen timestamp, day date, page text,"
            " visitor text, country varchar(2), status int, ms int, bytes bigint,"
            " revenue numeric(12,2), load float8, paid boolean, tags jsonb)"
            + (" PARTITION BY RANGE (ts)" if partitioned else "")
        )
        yield "INSERT INTO visits VALUES " + ", ".join(map(self.visit, range(1, 121)))
        yield "CREATE TABLE people (name text, age int)"
        yield "INSERT INTO people VALUES ('ann', 31), ('bob', NULL), ('cy', 250), ('zed', 7), (NULL, 1)"

    def visit(self, number):
        pick, whole = self.random.choice, self.random.randrange
        start = datetime(2024, 3, pick([9, 30]), tzinfo=UTC)
        ts = start + timedelta(minutes=30 * whole(144), milliseconds=pick([0, whole(10**6)]))
        geo = pick(["", ', "geo": {"cc": "de"}'])
        optional = [
            f"'{(ts - timedelta(seconds=whole(10**6))).replace(tzinfo=None)}'",
            f"'{ts.date()}'",
            pick(["'/home'", "'/pricing'", "'/docs/start'", "'/docs/é'", "''"]),
            pick(["'ann'", "'bob'", "'cy'", "'Ann Lee '"]),
            pick(["'de'", "'us'", "'jp'"]),
            pick([200, 200, 404, 500]),
            whole(-5, 900),
            whole(10**10),
            whole(-500, 20000) / 100,
            whole(-40, 400) / 8,
            pick(["true", "false"]),
            f"""'{{"host": "{pick("ab")}", "n": {whole(9)}{geo}}}'""",
        ]
        values = [str(value) if whole(9) else "NULL" for value in optional]
        return f"({number}, '{ts}', {', '.join(values)})"
