-- A window keeps each block's logs as JSON text within a JSON row. Single and double quotes trade places in that text,
-- so that it needs no escapes, which take a third of the time to store it.
UPDATE rflow.operator_state
SET value = jsonb_set(value, '{logs}', to_jsonb(translate(value ->> 'logs', $$"'$$, $$'"$$)))
WHERE starts_with(key, workflow || ':window:state:block:');

CREATE OR REPLACE VIEW rflow.window_logs AS
SELECT block.workflow, block.value -> 'keys' -> (place::integer - 1) AS key,
    (
        SELECT coalesce(jsonb_object_agg(name, block.value -> 'values' -> (place::integer - 1) -> (at::integer - 1)), '{}')
        FROM jsonb_array_elements_text(summary.value -> 'names') WITH ORDINALITY AS named (name, at)
    ) AS values,
    event ->> 'network' AS network, (event ->> 'block_number')::bigint AS block_number,
    to_timestamp((event ->> 'block_timestamp')::float8) AS block_timestamp, event
FROM rflow.operator_state AS block
JOIN rflow.operator_state AS summary
    ON (summary.owner, summary.key) = (block.owner, block.workflow || ':window:state:summary')
CROSS JOIN jsonb_array_elements(translate(block.value ->> 'logs', $$"'$$, $$'"$$)::jsonb)
    WITH ORDINALITY AS held (event, place)
WHERE starts_with(block.key, block.workflow || ':window:state:block:')
    AND block.value -> 'leaves_at' > summary.value -> 'now';
