"""Awkward rows, and the conditions that every engine must judge alike on them."""

import random
import struct
from datetime import date, datetime
from decimal import Decimal
from functools import cache

import pyarrow as pa

from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rules.check import check
from sverify_cli.rules.export import export
from sverify_cli.rules.model import Condition

NAN, INF = float("nan"), float("inf")
(NEGATIVE_NAN,) = struct.unpack(">d", bytes.fromhex("fff8000000000000"))
FLOATS = [0.0, -0.0, 0.1, 0.5, 1.0, -1.5, 3.0, 2.0**53, 1e30, NAN, NEGATIVE_NAN, INF, -INF]
TEXTS = [
    "",
    " ",
    "a",
    "A",
    "ab",
    "ab\n",
    "a\rb",
    "a\nb",
    " ab ",
    "\tab\xa0",
    "a_b",
    "a%b",
    "a.b",
    "it's",
    "its",
    "a\\b",
]
TEXTS += ["void", "Order Status", "é", "e\u0301", "😀", "😀b", "\uffff", "12", "١٢", "${x}", "a\x00", "DE"]
DAYS = [date(1, 1, 1), date(1582, 10, 10), date(1969, 12, 31), date(2020, 1, 1), date(2020, 2, 29), date(9999, 12, 31)]
MOMENTS = [datetime(2020, 1, 1), datetime(2019, 12, 31, 23, 59, 59), datetime(2019, 12, 31, 20), datetime(1900, 1, 1)]
MOMENTS += [datetime(2020, 1, 1, 3), datetime(2020, 3, 29, 2, 30), datetime(1969, 12, 31, 23, 59, 59)]
FINE_MOMENTS = [*MOMENTS, datetime(2020, 1, 1, 0, 0, 0, 1), datetime(2020, 1, 1, 0, 0, 0, 500_000)]
SMALL = [-7, -1, 0, 1, 2, 3, 4, 7]
COLUMNS = {
    "n": (pa.int64(), SMALL),
    "k": (pa.int64(), SMALL),
    "big": (pa.int64(), [-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1]),
    "i": (pa.int32(), [-(2**31), 0, 1, 2**24 + 1, 2**31 - 1]),
    "byte": (pa.uint8(), [0, 1, 200, 255]),
    "u": (pa.uint64(), [0, 1, 2**53 + 1, 2**63, 2**64 - 1]),
    "f": (pa.float64(), FLOATS),
    "h": (pa.float64(), FLOATS),
    "g": (pa.float32(), FLOATS),
    "m": (pa.decimal128(10, 2), list(map(Decimal, ["0", "0.01", "0.1", "-1.5", "3", "123456.78", "99999999.99"]))),
    "w": (pa.decimal128(38, 18), list(map(Decimal, ["0", "0.1", "0.100000000000000001", "-1.5", "3", "1e15"]))),
    "s": (pa.string(), TEXTS),
    "r": (pa.string(), ["", "a", "b", "ab", "😀", "%"]),
    "b": (pa.bool_(), [True, False]),
    "d": (pa.date32(), DAYS),
    "e": (pa.date32(), DAYS),
    "t": (pa.timestamp("us"), FINE_MOMENTS),
    "coarse": (pa.timestamp("ms"), MOMENTS),
    "z": (pa.timestamp("us", "Europe/Berlin"), FINE_MOMENTS),
    "y": (pa.timestamp("us", "UTC"), FINE_MOMENTS),
    "list": (pa.list_(pa.int64()), [[], [1], [None]]),
    "Order Status": (pa.string(), ["void", "paid", "Order Status"]),
    **dict.fromkeys(["Up", "order", "a.b", 'q`"x', "größe", "current_date", "1", "it's"], (pa.int64(), [0, 1])),
}


def rows(count=400):
    """Each column has all its values and NULL, in an order of its own."""
    columns = {"id": pa.array(range(count))}
    for name, (kind, values) in COLUMNS.items():
        column = ([None, *values] * count)[:count]
        random.Random(name).shuffle(column)
        columns[name] = pa.array(column, kind)
    return pa.table(columns)


ROWS = rows()


@cache
def exported(condition):
    return export(condition, "delta", ROWS.schema)


@cache
def offenders(condition):
    """The ids of the rows that break it here."""
    return check(MemoryBag(ROWS), [Condition(condition)])[0].offenders.tolist()


def lines(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(" ; ")]


FAITHFUL = lines(r"""
    n >= 0.5 ; n < 3.5 ; n = 2 ; n <> -1 ; N > K ; 1 < n ; i < 99999999999 ; byte > 199 ; byte < 300 ; i = 16777217.0
    big > 9007199254740992 ; big > 9007199254740992.0 ; big = -9223372036854775808 ; big < 9223372036854775807.0
    u > 9223372036854775807 ; u > n ; u = 18446744073709551615 ; u > 0.5 ; big < u ; n < 99999999999999999999
    f > 0 ; f >= 0 ; f <= 0 ; f = 0 ; f <> 0.0 ; f < 1e30 ; f = h ; f < h ; f > n ; f = 0.1 ; f >= -0.0 ; f > 1e-7
    f = CAST('NaN' AS DOUBLE) ; f < CAST('inf' AS DOUBLE) ; f > CAST('-inf' AS DOUBLE) ; g > 0.1 ; g = 1 ; g <= f
    isnan(f) ; IS_NAN(g) ; is_inf(f) ; isnan(f - h) ; f IS DISTINCT FROM h ; f IS NOT DISTINCT FROM 0
    m >= 0.01 ; m > 0.015 ; m = 123456.78 ; m > n ; m = 3 ; m < w ; w > 0.1 ; w >= 0 ; m = CAST('0.10' AS DECIMAL(5, 2))
    n + k > 2 ; n - (k - 1) > 0 ; n * k = -7 ; i + n > 0 ; CAST(i AS BIGINT) * i > 5 ; -n > 0 ; abs(n) > 5
    byte + n > 255
    n / 2 = -3.5 ; n // 2 = -3 ; n / k > 1 ; m / 3 > 1 ; m > f ; n = '2'
    big // 3 = 3002399751580331 ; n / 0 > 1 ; f / 0 < 0
    n // 2 = 1 ; n % 2 = -1 ; n % -3 = 1 ; big / 3 = 3002399751580331 ; big % 2 = 1 ; n - -1 = 0
    k <> 0 AND n / k >= 1 ; CASE WHEN k = 0 THEN TRUE ELSE n / k > 1 END ; n / 2.0 = 1.5
    f + h > 1 ; f * n <= 0 ; f - 0.1 = 0 ; f / h > 0 ; f / n < 0 ; f / 2 = 0.25 ; -f >= 0 ; abs(f) < 1 ; abs(g) > 0.1
    f * 0 = 0 ; f - f = 0 ; f / f = 1 ; g * 2e0 > 0.2 ; g > 1e-1 ; f / g > 1 ; f / m > 1 ; isinf(g) ; isnan(n)
    m + m = 0.2 ; m * 3 > n ; m - n < 0 ; m * 1.25 > 2 ; m + n * 2 > 1 ; m * 1.5 > 0.15 ; -m > 0 ; abs(m) = 1.5
    u + n > 1
    CAST(n AS DOUBLE) / 2 = 0.5 ; CAST(m AS DOUBLE) = 0.1 ; CAST(i AS BIGINT) > 0 ; CAST(big AS DOUBLE) = f
    n BETWEEN 0 AND 3 ; n NOT BETWEEN 0.5 AND k ; f BETWEEN 0 AND 1 ; s BETWEEN 'a' AND 'b' ; m BETWEEN 0 AND 0.1
    n IN (1, 2) ; n IN (1, 2.5, 3, 4, 7) ; n NOT IN (1, NULL) ; n IN (1, NULL) ; n IN (k, 1) ; s IN ('a', 'it''s')
    n IN (coalesce(k, 0), 1, 2, 3, 4) ; 0 IN (CASE WHEN b THEN 1 END, CASE WHEN b THEN n ELSE 1 END)
    f IN (0, 1) ; f IN (0, 1, 3, 0.5, 0.1) ; m IN (0.1, 3) ; d IN ('2020-01-01', '0001-01-01') ; b IN (TRUE)
    z IN ('2020-01-01', '2020-01-01 04:00:00+01:00') ; t IN ('2020-01-01', '1900-01-01') ; -f IN (0, 5, 6, 7, 8)
    n IN (1, 2) AND n IN (3, 4) ; n NOT IN (1, 2) OR n NOT IN (3, 4) ; n IN (1, 2, 3, 4) AND n NOT IN (1, 5, 6, NULL)
    n = 1 AND n = 2 ; n > 3 AND n < 1 ; n = n ; n = 1 OR n <> 1 ; b OR NOT b ; f = 0 OR f = 1 OR f = 3 OR f = 0.5
    n IN (1, 2, 3, 4) AND n IN (5, 6, 7, 8) ; (n = 1 OR n = 2) AND (n = 3 OR n = 4) ; n = NULL ; NULL ; TRUE ; 1 > 2
    b ; b = (n > 0) ; b IS TRUE ; b IS NOT FALSE ; (n > 0) IS FALSE ; n IS NULL OR n > 0 ; list IS NOT NULL ; b > FALSE
    n IS DISTINCT FROM 1 AND b ; s IS NOT DISTINCT FROM r ; (n > 0 OR b) AND NOT (k > 1 AND b) ; b OR NULL
    coalesce(n, 0) >= 0 ; coalesce(n, f, 0.5) > 0 ; coalesce(m, 0.0) = 0 ; coalesce(s, '') <> '' ; coalesce(b, TRUE)
    coalesce(e, DATE '9999-12-31') >= d ; coalesce(z, y) > '2020-01-01' ; coalesce(g, 0) > 0.1 ; coalesce(i, n) > 1
    CASE WHEN b THEN n WHEN n > 1 THEN 0.5 END > 0 ; CASE s WHEN 'a' THEN b WHEN 'ab' THEN TRUE END
    CASE f WHEN 0 THEN 1 WHEN 0.1 THEN 2 ELSE 3 END < 3 ; CASE WHEN b THEN NULL ELSE n END IS NULL
    s = 'a' ; s <> '' ; s < 'a' ; s > r ; s < '😀' ; s = 'it''s' ; s = 'a\b' ; s = '${x}' ; s = 'é'
    s = 'ab' || chr(10)
    length(s) = 2 ; char_length(s) < length(r) + 1 ; strlen(s) = 2 ; trim(s) = 'ab' ; ltrim(s) = s ; rtrim(s) = ''
    s || r = 'ab' ; left(s, 1) = '😀' ; right(s, 1) = 'b' ; right(s, 0) = '' ; substr(s, 2) = 'b' ; substr(s, 9, 0) = ''
    substring(s FROM 1 FOR 2) = 'ab' ; replace(s, 'a', r) = 'bb' ; strpos(s, 'b') = 2 ; position('b' IN s) > 2
    contains(s, '_') ; starts_with(s, r) ; ends_with(s, r) ; starts_with(s, 'a_') ; length(s) * 2 / 3 = 1
    s LIKE 'a%' ; s LIKE 'a_b' ; s NOT LIKE '_' ; s LIKE '%' ; s LIKE '%''%' ; s LIKE '_b' ; s LIKE '' ; s LIKE '%a%b'
    s ~ '^[a-z]{2}$' ; s ~ '^a.b$' ; s !~ 'b$' ; s ~ '^(a|ab)$' ; s ~ '^[^a]$' ; s ~ 'a\.b' ; s ~ 'a_b' ; s ~ '^a%'
    regexp_like(s, '^[0-9]+$') ; s ~ '^.$' ; s ~ '' ; s ~ '.*' ; s ~ '^$' ; s ~ '^(?:a|é)+?b*$' ; s ~ 'a|^D'
    s ~ '^[a-z_.-]+$' ; s ~ '\$\{' ; s SIMILAR TO 'a.b' ; s NOT SIMILAR TO '(a|b).*' ; s SIMILAR TO 'a|ab'
    s ~ '^\d+$' ; s ~ '^\w\w?$' ; s ~ '^a\.?b' ; year(d) = 2020 ; suffix(s, 'b') ; b IS UNKNOWN ; ifnull(n, 1) = 1
    s ~ '^[😀é]b?$' ; s ~ '^a_'
    d >= '2020-01-01' ; d < DATE '1582-10-15' ; d <= e ; d >= MAKE_DATE(2020, 1, 1)
    d > DATE '2020-01-01' + INTERVAL '1 month' ; extract(year FROM d) = 2020 ; date_part('month', t) = 12
    extract(day FROM d) = 10 ; extract(quarter FROM t) = 1 ; CAST(t AS DATE) = d ; CAST(t AS DATE) = '1969-12-31'
    t >= '2020-01-01' ; t > TIMESTAMP '2020-01-01 00:00:00.000001' ; t = '2020-03-29 02:30:00' ; t < DATE '2020-01-01'
    t > '2020-01-01 00:00:00.000000001'
    t < '2020-01-01 04:00:00+01:00' ; coarse >= '2020-01-01 00:00:00.0005'
    coarse >= TIMESTAMP '2020-01-01 00:00:00.0005'
    z >= '2020-01-01' ; z < '2020-01-01 04:00:00+01:00' ; z >= TIMESTAMP '2020-01-01 00:00:00' ; z >= DATE '2020-01-01'
    z <= y ; z < '2200-12-31' ; y = '1900-01-01' ; z >= MAKE_TIMESTAMPTZ(2020, 1, 1, 4, 0, 0.0, 'Europe/Berlin')
    z BETWEEN '2019-12-31 21:00:00' AND '2020-01-01 01:00:00' ; z IS DISTINCT FROM '2020-01-01' ; '2020-01-01' > z
    "Order Status" != 'void' ; up > 0 ; "order" > 0 ; "a.b" > 0 ; "q`""x" > 0 ; größe > 0 ; "1" = 1 ; "it's" = 1
    "current_date" = 1
""")

# An earlier test keeps a later one from failing, though not under NOT or CASE.
GUARDED = lines("k <> 0 AND n // k >= 1 ; k = 0 OR n % k = 0 ; i < 9 AND i > -9 AND i * i = 1")
OVERFLOWING = lines("i + i > 0 ; i * i > 5 ; abs(i) > 5 ; big + big > 0 ; m * m > 2 ; n % k = 0 ; n // k = 0")

UNEXPORTABLE = lines(r"""
    upper(s) = s ; s ILIKE 'a' ; s ~ '\s' ; s ~ 'a\\b' ; s ~ '(?i)a' ; s ~* 'a' ; s ~ '[[:alpha:]]'
    s ~ r ; s ~ 'a++'
    s ~ '[a&&b]' ; s LIKE r ; s LIKE 'a\_b' ; s = 5 ; n = s ; CAST(s AS BIGINT) > 0 ; CAST(f AS BIGINT) > 0
    CAST(n AS TEXT) = '1' ; TRY_CAST(s AS DOUBLE) > 0 ; round(f) = f ; f % 2 = 0 ; f / (h - 1) > 0 ; g + g > 0 ; g > n
    w > f ; w / 3 > 1 ; g * 2.0 > 1 ; byte + byte > 1 ; w * w > 0 ; w * 1.5 > 0 ; CAST(m AS DECIMAL(5, 1)) > 0
    u - u = 0 ; left(s, -1) = 'a'
    substr(s, 0, 2) = 'a' ; trim(BOTH 'a' FROM s) = '' ; trim(LEADING ' ' FROM s) = '' ; concat(s, r) = 'a'
    s || n = 'a'
    extract(year FROM z) = 2020 ; extract(dow FROM d) = 1 ; CAST(z AS DATE) = d ; t < z ; d < t ; d + 1 > e
    d > TIMESTAMP '2020-01-01 12:00:00' ; coalesce(t, '2020-01-01') > t
    t < now() ; d <= current_date ; f < random() ; list[1] = 1 ; s.length() = 1 ; s COLLATE NOCASE = 'a'
    s = 'a' COLLATE NOCASE ; TRY_CAST(s AS UUID) IS NULL ; s = CAST('00000000-0000-0000-0000-00000000000a' AS UUID)
    TRY_CAST(s AS ENUM('a')) IS NULL ; TRY_CAST(s AS JSON) IS NULL ; d < DATE 'infinity' ; d < TIMESTAMP 'infinity'
    s = CAST('a' AS VARCHAR COLLATE NOCASE) ; list = [1] ; t < TIMESTAMP '12000-01-01'
""")


def conditions():
    """Each faithful condition, its negation (which tells FALSE from NULL), and some mixtures of them."""
    choose = random.Random(0).choices
    forms = ["({}) AND NOT ({}) OR ({})", "(({}) OR ({})) = ({})", "CASE WHEN {} THEN {} ELSE {} END"]
    mixed = [form.format(*choose(FAITHFUL, k=3)) for form in forms * 5]
    return [*FAITHFUL, *GUARDED, *(f"NOT ({condition})" for condition in FAITHFUL), *mixed]
