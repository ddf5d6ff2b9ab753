-- Flink SQL: the gateways' records, from the JSON lines of their `file` sinks. `path` is a folder with a copy of each gateway's.
CREATE TABLE records (
    gateway STRING,
    `type` STRING,
    rule STRING,
    source STRING,
    `key` STRING,
    `epoch` BIGINT,
    `start` BIGINT,
    `end` BIGINT,
    revision BIGINT,
    replaces ARRAY<ARRAY<BIGINT>>,
    `fields` MAP<STRING, ROW<`count` BIGINT, `sum` DOUBLE, `min` DOUBLE, `max` DOUBLE, mean DOUBLE, stddev DOUBLE,
        histogram ROW<zero_count BIGINT, positive MAP<STRING, BIGINT>, negative MAP<STRING, BIGINT>>>>
) WITH (
    'connector' = 'filesystem',
    'path' = 'file:///var/lib/fleet/records',
    'format' = 'json',
    -- Readings have `fields` of another shape, and a file's last line may be unfinished.
    'json.ignore-parse-errors' = 'true'
);
