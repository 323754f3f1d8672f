-- name: extent
-- The first of the wanted blocks in which an event's table has rows.
SELECT min(block_number) FROM {table}
WHERE network = %(network)s AND block_number BETWEEN %(first)s AND %(last)s

-- name: rows
-- Those rows in chain order. For logs that is the order of the table's key.
SELECT {columns} FROM {table}
WHERE network = %(network)s AND block_number BETWEEN %(first)s AND %(last)s
ORDER BY network, block_number, {position}
