-- The tables of the `postgres` sink, for PostgreSQL 12 or later. The sink runs this itself if it may.
-- All gateways share them. Each needs SELECT, INSERT and UPDATE on the two tables.

-- The highest revision of each window, and of each row of a query. One that is replaced or withdrawn keeps its
-- place with a null for `data`, so that a repeat of an old record can't bring it back.
CREATE TABLE IF NOT EXISTS tidegate_revisions (
    gateway text NOT NULL,
    rule text NOT NULL,
    source text NOT NULL,
    key text NOT NULL,
    epoch bigint NOT NULL,
    start_time timestamptz NOT NULL,
    end_time timestamptz NOT NULL,
    revision bigint NOT NULL,
    type text NOT NULL,
    labels jsonb,
    data jsonb,
    PRIMARY KEY (gateway, rule, source, key, start_time, end_time, epoch)
);
CREATE INDEX IF NOT EXISTS tidegate_revisions_by_time ON tidegate_revisions (rule, start_time);

-- Every other record, once.
CREATE TABLE IF NOT EXISTS tidegate_records (
    gateway text NOT NULL,
    id text NOT NULL,
    type text NOT NULL,
    rule text,
    source text,
    key text,
    time timestamptz NOT NULL,
    labels jsonb,
    data jsonb,
    PRIMARY KEY (gateway, id)
);
CREATE INDEX IF NOT EXISTS tidegate_records_by_time ON tidegate_records (type, time);

-- The rows of queries that stand.
CREATE OR REPLACE VIEW tidegate_rows AS
SELECT gateway, rule, source, key, epoch, start_time, end_time, labels, data
FROM tidegate_revisions WHERE type = 'row' AND data IS NOT NULL;

-- One row for each field of each window, with its epochs added up. A figure is null if the rule lacks what it takes.
CREATE OR REPLACE VIEW tidegate_windows AS
SELECT gateway, rule, source, key, start_time, end_time, field,
    sum(n)::bigint AS count,
    sum(total) AS sum,
    min(low) AS min,
    max(high) AS max,
    (CASE WHEN count(*) = 1 AND min(mean) IS NOT NULL THEN min(mean)
        ELSE sum(total) / nullif(sum(n), 0) END)::float8 AS mean,
    (CASE WHEN count(*) = 1 THEN min(deviation)
        WHEN bool_and(figures ? 'stddev') AND sum(n) > 1 AND sum(total) IS NOT NULL THEN sqrt(greatest(0,
            (sum((n - 1) * coalesce(deviation * deviation, 0) + total * total / nullif(n, 0)::numeric(60, 40))
                - sum(total) * sum(total) / sum(n)::numeric(60, 40)) / (sum(n) - 1))) END)::float8 AS stddev,
    (array_agg(first ORDER BY epoch) FILTER (WHERE first IS NOT NULL))[1] AS first,
    (array_agg(last ORDER BY epoch DESC) FILTER (WHERE last IS NOT NULL))[1] AS last,
    sum(increase) AS increase,
    sum(interpolated_increase) AS interpolated_increase,
    sum(change) AS change,
    sum(integral) AS integral,
    sum(coverage) AS coverage,
    count(*) AS epochs,
    -- The others, such as percentiles, can't be added up.
    CASE WHEN count(*) = 1 THEN (array_agg(figures))[1] END AS figures,
    (array_agg(labels ORDER BY epoch DESC))[1] AS labels
FROM tidegate_revisions,
    jsonb_each(CASE WHEN type = 'window' THEN data END) AS fields (field, figures),
    jsonb_to_record(figures) AS one (count numeric, sum numeric, min numeric, max numeric, mean numeric, stddev numeric,
        first numeric, last numeric, increase numeric, interpolated_increase numeric, change numeric, integral numeric,
        coverage numeric, time_weighted_mean numeric),
    LATERAL (SELECT one.count, coalesce(one.sum, one.mean * one.count), one.min, one.max, one.stddev)
        AS named (n, total, low, high, deviation)
WHERE type = 'window'
    -- A window that was taken back has nothing but zeros and nulls.
    AND (n IS DISTINCT FROM 0 OR time_weighted_mean IS NOT NULL OR figures @? '$.* ? (@ > 0 || @ < 0)')
GROUP BY gateway, rule, source, key, start_time, end_time, field;

-- One row for each rule, window and field, over all gateways and devices. The arithmetic is in decimals, since the
-- deviation is the difference of two large sums.
CREATE OR REPLACE VIEW tidegate_totals AS
SELECT rule, start_time, end_time, field, sum(count) AS count, sum(sum) AS sum,
    (sum(sum) / nullif(sum(count), 0))::float8 AS mean, min(min) AS min, max(max) AS max,
    (CASE WHEN bool_and(stddev IS NOT NULL OR count <= 1) AND sum(count) > 1 AND sum(sum) IS NOT NULL THEN sqrt(greatest(0,
        (sum((count - 1) * coalesce(stddev * stddev, 0)::numeric + sum * sum / nullif(count, 0)::numeric(60, 40))
            - sum(sum) * sum(sum) / sum(count)::numeric(60, 40)) / (sum(count) - 1))) END)::float8 AS stddev
FROM tidegate_windows GROUP BY rule, start_time, end_time, field;
