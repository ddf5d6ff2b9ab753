-- Stores the records in the JSON array $1. One statement is one transaction.
WITH records AS MATERIALIZED (
    SELECT * FROM jsonb_to_recordset($1::jsonb) AS record (id text, gateway text, at bigint, type text, rule text,
        source text, key text, device text, time bigint, epoch bigint, start bigint, "end" bigint, revision bigint,
        replaces jsonb, deleted boolean, labels jsonb, fields jsonb, data jsonb, topic text, reason text, payload text)
),
others AS (
    INSERT INTO tidegate_records (gateway, id, type, rule, source, key, time, labels, data)
    SELECT gateway, id, type, rule, source, coalesce(device, key),
        -- An outlier's own time is a glitch.
        to_timestamp(CASE WHEN type = 'outlier' THEN at ELSE coalesce(time, at) END / 1000.0), labels,
        CASE WHEN type = 'rejected' THEN jsonb_build_object('topic', topic, 'reason', reason, 'payload', payload)
            ELSE coalesce(data, fields) END
    FROM records WHERE type NOT IN ('window', 'row')
    ON CONFLICT DO NOTHING
),
revisions AS (
    SELECT gateway, rule, source, key, epoch, start, "end", revision, type, labels,
        CASE WHEN deleted IS NULL THEN coalesce(data, fields) END AS data
    FROM records WHERE type IN ('window', 'row')
    UNION ALL
    SELECT gateway, rule, source, key, epoch, (bounds ->> 0)::bigint, (bounds ->> 1)::bigint, 9223372036854775807, type, NULL, NULL
    FROM records, jsonb_array_elements(replaces) AS bounds
)
INSERT INTO tidegate_revisions AS stored (gateway, rule, source, key, epoch, start_time, end_time, revision, type, labels, data)
-- A statement may change a row only once.
SELECT DISTINCT ON (gateway, rule, source, key, epoch, start, "end")
    gateway, rule, coalesce(source, ''), key, epoch, to_timestamp(start / 1000.0), to_timestamp("end" / 1000.0), revision, type, labels, data
FROM revisions ORDER BY gateway, rule, source, key, epoch, start, "end", revision DESC
ON CONFLICT (gateway, rule, source, key, start_time, end_time, epoch) DO UPDATE
SET revision = excluded.revision, type = excluded.type, labels = excluded.labels, data = excluded.data
WHERE excluded.revision > stored.revision
