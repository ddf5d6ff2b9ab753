-- Flink SQL: the gateways' records, from the topic of their `kafka` sinks. It needs flink-sql-connector-kafka in Flink's lib/.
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
    'connector' = 'kafka',
    'topic' = 'tidegate',
    'properties.bootstrap.servers' = 'broker.example.com:9092',
    'properties.group.id' = 'fleet-totals',
    'scan.startup.mode' = 'earliest-offset',
    'format' = 'json',
    -- Readings have `fields` of another shape.
    'json.ignore-parse-errors' = 'true'
);
