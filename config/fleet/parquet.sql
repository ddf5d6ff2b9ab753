-- Fleet totals from `records`: the Parquet files of the gateways' `file` sinks, or an Iceberg table of them. It is written for DuckDB.
WITH ranked AS (
    SELECT *, RANK() OVER (PARTITION BY gateway, rule, source, key, epoch, start_time, end_time ORDER BY revision DESC) AS place
    FROM records WHERE type = 'window'
),
-- A record may be there twice.
latest AS (
    SELECT DISTINCT gateway, rule, source, key, epoch, start_time, end_time, field,
        count, coalesce(sum, mean * count) AS sum, min, max, stddev
    FROM ranked WHERE place = 1 AND NOT deleted AND count > 0
),
centred AS (
    SELECT *, sum / count - sum(sum) OVER fleet / sum(count) OVER fleet AS distance
    FROM latest WINDOW fleet AS (PARTITION BY rule, start_time, end_time, field)
)
SELECT rule, start_time, end_time, field, sum(count) AS count, sum(sum) AS sum, sum(sum) / sum(count) AS mean,
    min(min) AS min, max(max) AS max,
    CASE WHEN bool_and(stddev IS NOT NULL OR count = 1) AND sum(count) > 1
        THEN sqrt(sum((count - 1) * coalesce(stddev * stddev, 0) + count * distance * distance) / (sum(count) - 1))
    END AS stddev
FROM centred GROUP BY rule, start_time, end_time, field;
