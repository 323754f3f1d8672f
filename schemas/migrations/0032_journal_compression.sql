-- Each payment of a `for_each` step rewrites its run's journal and reads its trigger, either of which may hold the whole
-- list. Postgres's default compression is slow for that.
DO $$ BEGIN
    EXECUTE 'ALTER TABLE rflow.runs ALTER steps SET COMPRESSION lz4, ALTER trigger SET COMPRESSION lz4';
EXCEPTION WHEN feature_not_supported OR syntax_error THEN -- built without lz4, or older than version 14
    NULL;
END $$;
