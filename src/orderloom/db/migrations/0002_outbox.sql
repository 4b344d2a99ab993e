-- Written in the transaction that changes the state, by any language. `id` is not commit order.
CREATE TABLE orderloom.outbox (
    id             bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    event_type     text        NOT NULL,
    entity_key     text,
    entity_version bigint,
    -- NULL deletes the entity.
    payload        jsonb,
    event_id       text,
    event_time     timestamptz DEFAULT orderloom.now(),
    source         text
);

-- One function with one text argument is a call that every driver can make.
CREATE FUNCTION orderloom.publish(request text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload, event_id)
    SELECT type, key, version, data, id
    FROM jsonb_to_record(request::jsonb)
        AS event (type text, key text, version bigint, data jsonb, id text);
    RETURN '';
END $$;
