-- Flink SQL: the view `fleet_totals`, with one row for each rule, window and field over all gateways, devices and epochs.
-- Run files.sql or kafka.sql first.

-- A window is forgotten this long after its last record, which bounds the state. It must be longer than the gateways'
-- `[history] keep` and their longest outage together.
SET 'table.exec.state.ttl' = '62 d';

-- A session that is replaced gets a last revision, which counts for nothing.
CREATE VIEW revisions AS
SELECT gateway, rule, source, `key`, `epoch`, `start`, `end`, revision, `fields`
FROM records WHERE `type` = 'window'
UNION ALL
SELECT gateway, rule, source, `key`, `epoch`, bounds[1], bounds[2], 9223372036854775807, `fields`
FROM records CROSS JOIN UNNEST(replaces) AS replaced (bounds) WHERE `type` = 'window';

-- The highest revision of each window. A repeat changes nothing.
CREATE VIEW latest AS
SELECT rule, `start`, `end`, field, figures, figures.histogram.positive AS positive, figures.histogram.negative AS negative
FROM (
    SELECT *, ROW_NUMBER() OVER (PARTITION BY gateway, rule, source, `key`, `epoch`, `start`, `end` ORDER BY revision DESC) AS place
    FROM revisions
) CROSS JOIN UNNEST(`fields`) AS entry (field, figures)
WHERE place = 1 AND revision < 9223372036854775807 AND figures.`count` > 0;

-- What each window adds: one row of its figures, and one for each bucket of its histogram, at the bucket's middle.
-- Sums are decimals, so that taking back a revision leaves no rounding error behind.
CREATE VIEW parts AS
SELECT rule, `start`, `end`, field, figures.`count` AS n, figures.`min` AS low, figures.`max` AS high,
    CAST(COALESCE(figures.`sum`, figures.mean * figures.`count`) AS DECIMAL(38, 14)) AS total,
    CAST(IF(figures.`count` = 1, 0e0, (figures.`count` - 1) * POWER(figures.stddev, 2))
        + POWER(COALESCE(figures.`sum`, figures.mean * figures.`count`), 2) / figures.`count` AS DECIMAL(38, 14)) AS squares,
    0e0 AS middle, figures.histogram.zero_count AS frequency
FROM latest
UNION ALL
SELECT rule, `start`, `end`, field, CAST(NULL AS BIGINT), CAST(NULL AS DOUBLE), CAST(NULL AS DOUBLE),
    CAST(NULL AS DECIMAL(38, 14)), CAST(NULL AS DECIMAL(38, 14)), POWER(2, (CAST(bucket AS DOUBLE) + 0.5) / 32), frequency
FROM latest CROSS JOIN UNNEST(positive) AS entry (bucket, frequency)
UNION ALL
SELECT rule, `start`, `end`, field, CAST(NULL AS BIGINT), CAST(NULL AS DOUBLE), CAST(NULL AS DOUBLE),
    CAST(NULL AS DECIMAL(38, 14)), CAST(NULL AS DECIMAL(38, 14)), -POWER(2, (CAST(bucket AS DOUBLE) + 0.5) / 32), frequency
FROM latest CROSS JOIN UNNEST(negative) AS entry (bucket, frequency);

-- A figure is null unless every window has the aggregates that it takes.
CREATE VIEW fleet_totals AS
SELECT rule, TO_TIMESTAMP_LTZ(`start`, 3) AS window_start, TO_TIMESTAMP_LTZ(`end`, 3) AS window_end, field,
    n AS `count`, total AS `sum`, total / n AS mean, low AS `min`, high AS `max`,
    CASE WHEN n > 1 AND low = high THEN 0e0
        -- A smaller difference is mostly rounding error.
        WHEN n > 1 AND squares - total * total / n > squares * 1e-12 + n * 1e-12 THEN SQRT((squares - total * total / n) / (n - 1))
    END AS stddev,
    percentiles[1] AS p50, percentiles[2] AS p90, percentiles[3] AS p99
FROM (
    SELECT rule, `start`, `end`, field, SUM(n) AS n,
        CASE WHEN COUNT(total) = COUNT(n) THEN CAST(SUM(total) AS DOUBLE) END AS total,
        CASE WHEN COUNT(squares) = COUNT(n) THEN CAST(SUM(squares) AS DOUBLE) END AS squares,
        CASE WHEN COUNT(low) = COUNT(n) THEN MIN(low) END AS low,
        CASE WHEN COUNT(high) = COUNT(n) THEN MAX(high) END AS high,
        CASE WHEN SUM(frequency) = SUM(n) THEN PERCENTILE(middle, ARRAY[0.5, 0.9, 0.99], frequency) END AS percentiles
    FROM parts GROUP BY rule, `start`, `end`, field
)
WHERE n > 0;
