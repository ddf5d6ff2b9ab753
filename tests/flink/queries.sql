--- functions of numbers
SELECT device, event_time, ABS(temp - 25) AS a, FLOOR(temp) AS f, CEIL(temp) AS c, ROUND(temp * 1.01, 2) AS r,
  ROUND(rpm, -2) AS hundreds, TRUNCATE(temp, 1) AS t, SIGN(temp - 25) AS s, MOD(CAST(temp AS INT) - 25, 3) AS m, SQRT(temp) AS q,
  POWER(temp, 2) AS p, LN(temp) AS ln_, LOG10(temp) AS lg, LOG(2, temp) AS lb, EXP(temp / 10) AS ex, SIN(RADIANS(temp)) AS si,
  ATAN2(temp, 3) AS an, TAN(temp) AS ta, GREATEST(temp, rpm) AS g, LEAST(temp, 24) AS l, -temp AS n, PI() AS pi_
FROM plant WHERE device = 'p0';

--- functions of text
SELECT UPPER(state) AS u, LOWER('ÄB') AS l, site || '/' || device AS path, CONCAT(state, mode) AS c,
  CONCAT_WS('-', site, mode, state) AS w, SUBSTRING(site FROM 2 FOR 3) AS s1, SUBSTRING(site, -2) AS s2, SUBSTR(site, 0, 2) AS s3,
  CHAR_LENGTH(state) AS n, TRIM(BOTH 'nh' FROM site) AS t1, TRIM('  a ') AS t2, LTRIM(' a ') AS t3, REPLACE(site, 'th', '') AS r,
  POSITION('t' IN site) AS p, INSTR(site, 'x') AS i, LEFT(site, 2) AS le, RIGHT(site, 2) AS ri, SPLIT_INDEX('a,b', ',', 1) AS sp,
  CAST(CAST(temp AS INT) AS STRING) AS whole, CAST(SUBSTRING(device, 2) AS INT) AS number_, CAST(temp > 25 AS STRING) AS word
FROM plant WHERE device IN ('p1', 'p2');

--- conditions
SELECT device, event_time, rpm > 100 AS fast, rpm NOT IN (0, 10) AS other, state NOT LIKE '_u%' AS resting,
  'a%b' LIKE 'a!%_' ESCAPE '!' AS escaped, (rpm > 100) IS NOT TRUE AS slow, mode IS DISTINCT FROM 'eco' AS differs,
  rpm IS NOT DISTINCT FROM CAST(NULL AS DOUBLE) AS absent, temp NOT BETWEEN 20 AND 25 AS outside, NULLIF(state, 'off') AS on_,
  IFNULL(mode, 'none') AS mode, IF(temp > 25, 'hot', 'ok!') AS heat, CASE state WHEN 'run' THEN 2 WHEN 'idle' THEN 1 END AS level_,
  state < 'off' AS sooner, rpm > 100 OR temp > 25 AS either, NOT (rpm > 100 AND temp > 25) AS neither
FROM plant /* only one site */ WHERE site <> 'south' -- and one kind of state
  AND (state LIKE '%n' OR mode IS NULL);

--- times
SELECT event_time + INTERVAL '90' SECOND AS later, EXTRACT(MINUTE FROM event_time) AS m, HOUR(event_time) AS h,
  DAYOFWEEK(event_time) AS d, FLOOR(event_time TO MINUTE) AS floored,
  TIMESTAMPDIFF(SECOND, TIMESTAMP '2026-01-01 00:00:00', event_time) AS age
FROM heat WHERE event_time >= TIMESTAMP '2026-01-01 00:03:00' AND device = 'h1';

--- subqueries without a window
WITH warm AS (SELECT *, temp * 1.8 + 32 AS f FROM plant WHERE temp > 26)
SELECT w.device, f - 32 AS above, `air.rh` FROM (SELECT * FROM warm WHERE rpm IS NOT NULL) AS w WHERE f < 85;

--- every aggregate
SELECT site, window_start, window_end, COUNT(mode) AS modes, COUNT(DISTINCT state) AS states, COUNT(DISTINCT device || state) AS pairs,
  COUNT(DISTINCT rpm) FILTER (WHERE state = 'run') AS speeds, SUM(rpm) FILTER (WHERE temp > 99) AS nothing, MIN(state) AS lowest,
  MAX(device) AS highest, STDDEV_POP(temp) AS sp, STDDEV(temp) AS ss, VAR_POP(temp) AS vp, VAR_SAMP(rpm) AS vs,
  MAX(event_time) AS newest, SUM(temp) / COUNT(*) AS mean, ROUND(AVG(`air.rh`), 1) AS rh
FROM TABLE(TUMBLE(TABLE plant, DESCRIPTOR(event_time), INTERVAL '2' MINUTE)) GROUP BY site, window_start, window_end;

--- first and last
SELECT device, window_end, FIRST_VALUE(temp) AS first_, LAST_VALUE(rpm) AS last_, LAST_VALUE(state) AS state
FROM TABLE(TUMBLE(TABLE plant, DESCRIPTOR(event_time), INTERVAL '3' MINUTE)) GROUP BY device, window_start, window_end;

--- a null key, and an expression as a key
SELECT mode, FLOOR(temp / 5) * 5 AS band, window_start, COUNT(*) AS n
FROM TABLE(TUMBLE(TABLE plant, DESCRIPTOR(event_time), INTERVAL '5' MINUTE)) WHERE state <> 'off' GROUP BY mode, FLOOR(temp / 5) * 5, window_start, window_end;

--- offsets
SELECT site, window_start, window_end, window_time, SUM(kw) AS kw
FROM TABLE(TUMBLE(TABLE heat, DESCRIPTOR(event_time), INTERVAL '2' MINUTE, INTERVAL '-20' SECOND)) GROUP BY site, window_start, window_end, window_time;

--- hop with an offset
SELECT state, window_start, window_end, MAX(temp) AS top
FROM TABLE(HOP(TABLE plant, DESCRIPTOR(event_time), INTERVAL '1' MINUTE, INTERVAL '3' MINUTES, INTERVAL '10' SECOND))
GROUP BY state, window_start, window_end HAVING COUNT(*) > 12 AND MIN(temp) < 20;

--- named arguments
SELECT window_start, window_end, COUNT(*) AS n
FROM TUMBLE(DATA => TABLE heat, TIMECOL => DESCRIPTOR(event_time), SIZE => INTERVAL '90' SECOND) GROUP BY window_start, window_end;

--- the older hop
SELECT device, HOP_START(event_time, INTERVAL '1' MINUTE, INTERVAL '2' MINUTE) AS since,
  HOP_END(event_time, INTERVAL '1' MINUTE, INTERVAL '2' MINUTE) AS until_, AVG(kw) AS kw
FROM heat GROUP BY HOP(event_time, INTERVAL '1' MINUTE, INTERVAL '2' MINUTE), device;

--- the older session
SELECT device, state, SESSION_START(event_time, INTERVAL '40' SECOND) AS since,
  SESSION_END(event_time, INTERVAL '40' SECOND) AS until_, COUNT(*) AS n
FROM plant GROUP BY device, state, SESSION(event_time, INTERVAL '40' SECOND);

--- sessions of a site, with having
SELECT site, window_start, window_end, COUNT(*) AS n
FROM TABLE(SESSION(TABLE heat PARTITION BY site, DESCRIPTOR(event_time), INTERVAL '12' SECOND))
GROUP BY site, window_start, window_end HAVING COUNT(*) < 6;

--- sessions with where
SELECT device, window_start, window_end, COUNT(*) AS n
FROM TABLE(SESSION(TABLE plant PARTITION BY device, DESCRIPTOR(event_time), INTERVAL '30' SECOND))
WHERE state = 'run' GROUP BY device, window_start, window_end;

--- sessions of all
SELECT window_start, window_end, COUNT(DISTINCT device) AS n
FROM TABLE(SESSION(TABLE heat, DESCRIPTOR(event_time), INTERVAL '7' SECOND)) GROUP BY window_start, window_end;

--- a window over a subquery
WITH busy AS (SELECT UPPER(site) AS place, event_time AS t, temp * rpm AS work FROM plant WHERE state = 'run')
SELECT place, window_start, SUM(work) AS work
FROM TABLE(TUMBLE(TABLE busy, DESCRIPTOR(t), INTERVAL '2' MINUTE)) GROUP BY place, window_start, window_end;

--- an aggregate of aggregates, by a figure
SELECT n, window_start, COUNT(*) AS devices, MAX(mean) AS top
FROM (SELECT device, window_start, window_end, COUNT(*) AS n, AVG(temp) AS mean FROM TABLE(TUMBLE(TABLE plant, DESCRIPTOR(event_time), INTERVAL '1' MINUTE)) GROUP BY device, window_start, window_end)
WHERE mean > 21 GROUP BY n, window_start, window_end;

--- a site's peak
WITH means AS (
  SELECT site, device, window_start, window_end, window_time, AVG(kw) AS kw FROM TABLE(TUMBLE(TABLE heat, DESCRIPTOR(event_time), INTERVAL '1' MINUTE)) GROUP BY site, device, window_start, window_end, window_time),
totals AS (SELECT site, window_time AS t, SUM(kw) AS kw FROM means GROUP BY site, window_start, window_end, window_time)
SELECT site, window_start, MAX(kw) AS peak
FROM TABLE(HOP(TABLE totals, DESCRIPTOR(t), INTERVAL '2' MINUTE, INTERVAL '4' MINUTE)) GROUP BY site, window_start, window_end;

--- quiet minutes
SELECT TUMBLE_START(t, INTERVAL '2' MINUTE) AS since, device, COUNT(*) AS minutes_
FROM (SELECT device, TUMBLE_ROWTIME(event_time, INTERVAL '1' MINUTE) AS t
  FROM plant GROUP BY device, TUMBLE(event_time, INTERVAL '1' MINUTE) HAVING COUNT(*) < 4)
GROUP BY TUMBLE(t, INTERVAL '2' MINUTE), device;

--- sessions in an hour
WITH runs AS (
  SELECT device, window_time AS t, TIMESTAMPDIFF(SECOND, window_start, window_end) AS seconds_
  FROM TABLE(SESSION(TABLE plant PARTITION BY device, DESCRIPTOR(event_time), INTERVAL '20' SECOND))
  GROUP BY device, window_start, window_end, window_time)
SELECT device, window_start, COUNT(*) AS runs, MAX(seconds_) AS longest
FROM TABLE(TUMBLE(TABLE runs, DESCRIPTOR(t), INTERVAL '2' MINUTE)) GROUP BY device, window_start, window_end;

--- a left join
SELECT p.site, p.window_start, p.n, h.kw, h.found, COALESCE(h.kw, 0) / p.n AS share_
FROM (SELECT site, window_start, window_end, COUNT(*) AS n FROM TABLE(TUMBLE(TABLE plant, DESCRIPTOR(event_time), INTERVAL '1' MINUTE)) GROUP BY site, window_start, window_end) p
LEFT JOIN (SELECT site, window_start, window_end, MAX(kw) AS kw, 1 AS found FROM TABLE(TUMBLE(TABLE heat, DESCRIPTOR(event_time), INTERVAL '1' MINUTE)) WHERE kw > 52 GROUP BY site, window_start, window_end) h
ON p.site = h.site AND p.window_start = h.window_start AND p.window_end = h.window_end;

--- each device's share
WITH own AS (SELECT site, device, window_start, window_end, SUM(kw) AS kw FROM TABLE(TUMBLE(TABLE heat, DESCRIPTOR(event_time), INTERVAL '2' MINUTE)) GROUP BY site, device, window_start, window_end),
whole AS (SELECT site, window_start, window_end, SUM(kw) AS kw FROM own GROUP BY site, window_start, window_end)
SELECT own.device, own.window_end, own.kw / whole.kw AS share_
FROM own JOIN whole ON own.site = whole.site AND own.window_start = whole.window_start AND own.window_end = whole.window_end AND own.kw * 2 < whole.kw;

--- two meters of one source
SELECT a.window_start, a.kw / b.kw AS ratio
FROM (SELECT window_start, window_end, AVG(kw) AS kw FROM TABLE(TUMBLE(TABLE heat, DESCRIPTOR(event_time), INTERVAL '1' MINUTE)) WHERE device = 'h0' GROUP BY window_start, window_end) a
JOIN (SELECT window_start, window_end, AVG(kw) AS kw FROM TABLE(TUMBLE(TABLE heat, DESCRIPTOR(event_time), INTERVAL '1' MINUTE)) WHERE device = 'h1' GROUP BY window_start, window_end) b USING (window_start, window_end);

--- a left join with more keys on the right
SELECT h.site, h.window_start, p.state, p.n
FROM (SELECT site, window_start, window_end, SUM(kw) AS kw FROM TABLE(TUMBLE(TABLE heat, DESCRIPTOR(event_time), INTERVAL '1' MINUTE)) GROUP BY site, window_start, window_end) h
LEFT JOIN (SELECT site, state, window_start, window_end, COUNT(*) AS n FROM TABLE(TUMBLE(TABLE plant, DESCRIPTOR(event_time), INTERVAL '1' MINUTE)) GROUP BY site, state, window_start, window_end HAVING COUNT(*) > 4) p
ON h.site = p.site AND h.window_start = p.window_start AND h.window_end = p.window_end;

--- lags
SELECT * FROM (
  SELECT device, event_time, LAG(state) OVER (PARTITION BY device ORDER BY event_time) AS before_, state,
    LAG(rpm, 2, CAST(-1 AS DOUBLE)) OVER (PARTITION BY device ORDER BY event_time) AS rpm
  FROM plant WHERE temp > 19)
WHERE before_ <> state;

--- a window over lags
WITH steps AS (
  SELECT site, device, event_time, kw - LAG(kw) OVER (PARTITION BY device ORDER BY event_time) AS step FROM heat)
SELECT site, window_start, MAX(ABS(step)) AS largest, COUNT(step) AS n
FROM TABLE(TUMBLE(TABLE steps, DESCRIPTOR(event_time), INTERVAL '1' MINUTE)) GROUP BY site, window_start, window_end;
