-- Signals are accepted by functions, so that sending one can join a transaction of any driver.
-- Nothing here raises: a refusal is returned as a word, and the caller's transaction stays usable.

CREATE TYPE orderloom.sending AS (
    name text, body text, order_id text, flow text, key text, idempotency_key text, actor text,
    step text,
    -- The flow versions, as "flow/version", whose model of this signal does not fit the body.
    misfits text[],
    -- The version that an order which does not exist yet will have.
    newest text,
    stored_at timestamptz,
    sender text,
    blind boolean
);

-- Put a signal into one order's inbox. NULL if that is done, or was done before.
CREATE FUNCTION orderloom.offer_signal(receiver text, sent orderloom.sending) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    o          record;
    same_body  boolean;
    at_step    integer;
    is_overdue boolean;
    is_awaited boolean;
    taker      text;
BEGIN
    SELECT * INTO o FROM orderloom.orders WHERE id = receiver FOR UPDATE;
    IF NOT FOUND THEN
        RETURN 'not_found';
    END IF;
    o.awaits := coalesce(o.awaits, orderloom.awaits_of_old_order(o.progress));
    IF NOT o.awaits @> jsonb_build_array(jsonb_build_object('signal', sent.name)) THEN
        RETURN 'unknown_name';
    ELSIF o.flow || '/' || o.flow_version = ANY (sent.misfits) THEN
        RETURN 'misfit';
    END IF;

    SELECT body::jsonb = sent.body::jsonb OR (sent.blind AND sender IS DISTINCT FROM sent.sender)
    INTO same_body FROM orderloom.signals
    WHERE order_number = o.number AND name = sent.name
      AND idempotency_key = ANY (orderloom.spellings(sent.idempotency_key));
    IF FOUND THEN
        RETURN CASE WHEN NOT same_body THEN 'other_body' END;
    ELSIF o.status IN ('COMPLETE', 'ROLLING_BACK', 'FAILED') OR o.cancel_requested THEN
        RETURN 'over';
    END IF;

    -- An operator's retry gives a held order a new deadline.
    sent.stored_at := coalesce(sent.stored_at, orderloom.now());
    at_step := coalesce((o.progress ->> 'position')::integer, 0);
    is_overdue := o.attention IS DISTINCT FROM 'held'
        AND coalesce(to_timestamp((o.progress ->> 'deadline')::float8) < sent.stored_at, false);
    IF is_overdue AND o.waiting_for IS NOT NULL AND NOT o.nudged
        AND o.progress ->> 'outlives_deadline' IS NULL THEN
        RETURN 'too_late';
    END IF;
    SELECT step INTO taker
    FROM jsonb_to_recordset(o.awaits) AS awaited (signal text, step text, position integer)
    WHERE signal = sent.name AND awaited.position >= at_step + is_overdue::integer
    ORDER BY awaited.position LIMIT 1;
    is_awaited := o.waiting_for IS NOT NULL AND taker = o.current_step;
    IF taker IS NULL OR taker <> sent.step THEN
        RETURN 'too_late';
    ELSIF cardinality(o.signals) >= 1000 THEN
        RETURN 'too_many';
    END IF;

    INSERT INTO orderloom.signals (order_number, position, name, body, idempotency_key, stored_at, sender)
    VALUES (o.number, cardinality(o.signals), sent.name, sent.body::json, sent.idempotency_key,
            sent.stored_at, coalesce(sent.sender, sent.actor));
    UPDATE orderloom.orders
    SET inbox_version = inbox_version + 1, signals = signals || sent.name,
        nudged = nudged OR is_awaited,
        due_at = CASE WHEN is_awaited AND processing_node IS NULL
                      THEN least(due_at, orderloom.now()) ELSE due_at END
    WHERE id = o.id;
    INSERT INTO orderloom.audit (order_number, actor, entries, message)
    VALUES (o.number, sent.actor, json_build_array(json_build_array('signalled', o.current_step)),
            sent.name);
    RETURN NULL;
END $$;

-- Makes a sender and the order that gets the key take turns, so that neither misses the other.
-- Whoever inserts the same row waits for this transaction, although the row is deleted again.
-- Advisory locks would run out: a server has some thousands, and one step may start 10,000 children.
CREATE FUNCTION orderloom.lock_signal_key(of_flow text, of_name text, wanted text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    inserted tid;
BEGIN
    INSERT INTO orderloom.signal_keys (flow, name, key, order_id)
    VALUES (of_flow, of_name, wanted, '') RETURNING ctid INTO inserted;
    DELETE FROM orderloom.signal_keys WHERE ctid = inserted;
END $$;

-- What an erasure leaves of an unclaimed signal's keys: enough for its order to claim it, and for a
-- repeat to be known. NULL until the first erasure has made the secret.
CREATE FUNCTION orderloom.erased_key(key text) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT 'erased-' || left(encode(sha256(convert_to(secret || key, 'UTF8')), 'hex'), 32)
        FROM orderloom.order_key_secret LIMIT 1
    );
END $$;

-- The forms in which a key may be stored: as it was sent, or as an erasure has left it.
CREATE FUNCTION orderloom.spellings(key text) RETURNS text[] LANGUAGE sql STABLE
RETURN CASE WHEN key IS NOT NULL THEN ARRAY[key, orderloom.erased_key(key)] END;

-- Whether the order has a signal of that name that is queued, or that its step is working on.
CREATE FUNCTION orderloom.has_signal_in_hand(o orderloom.orders, name text)
RETURNS boolean LANGUAGE sql STABLE RETURN EXISTS (
    SELECT FROM unnest(array_positions(o.signals, name)) AS place
    WHERE NOT coalesce((o.progress -> 'signals_taken')::jsonb, '[]') @> to_jsonb(place - 1)
       OR (o.waiting_for IS NULL
           AND coalesce(o.awaits, orderloom.awaits_of_old_order(o.progress))
               @> jsonb_build_array(jsonb_build_object('signal', name, 'step', o.current_step)))
);

-- Under this, `pruned_names` remembers a signal that can no longer be found by its order's key.
CREATE FUNCTION orderloom.signal_digest(flow text, name text, key text, idempotency_key text)
RETURNS uuid LANGUAGE sql STABLE
RETURN orderloom.name_digest(' signal', json_build_array(flow, name, key, idempotency_key)::text);

CREATE VIEW orderloom.keyed_signal_digests AS
SELECT k.order_id, k.name, k.key,
       orderloom.signal_digest(k.flow, k.name, k.key, s.idempotency_key) AS digest
FROM orderloom.signal_keys k JOIN orderloom.orders o ON o.id = k.order_id
JOIN orderloom.signals s ON (s.order_number, s.name) = (o.number, k.name)
WHERE s.idempotency_key IS NOT NULL;

CREATE FUNCTION orderloom.was_delivered(sent orderloom.sending) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (
    SELECT FROM orderloom.pruned_names WHERE digest = ANY (ARRAY(
        SELECT orderloom.signal_digest(sent.flow, sent.name, sent.key, spelling)
        FROM unnest(orderloom.spellings(sent.idempotency_key)) AS spelling
    ))
);

-- Offer a signal to the orders that have its key. `receiver` is NULL if none of them can use it.
-- Where several can, the oldest gets it. One that has such a signal in hand would probably never
-- read another, so it comes last.
CREATE FUNCTION orderloom.offer_by_key(sent orderloom.sending, OUT receiver text, OUT refusal text)
LANGUAGE plpgsql AS $$
DECLARE
    repeats text[] := orderloom.spellings(sent.idempotency_key);
BEGIN
    FOR receiver IN
        SELECT o.id
        FROM orderloom.signal_keys k JOIN orderloom.orders o ON o.id = k.order_id, LATERAL (
            SELECT EXISTS (
                SELECT FROM orderloom.signals
                WHERE (order_number, name) = (o.number, sent.name) AND idempotency_key = ANY (repeats)
            )
        ) AS earlier (is_repeat)
        WHERE (k.flow, k.name, k.key) = (sent.flow, sent.name, sent.key)
          AND (o.status NOT IN ('COMPLETE', 'FAILED') OR is_repeat)
          AND NOT orderloom.was_delivered(sent)
        ORDER BY is_repeat DESC, orderloom.has_signal_in_hand(o, sent.name), o.number
    LOOP
        refusal := orderloom.offer_signal(receiver, sent);
        IF refusal IS NULL OR refusal NOT IN ('over', 'too_late', 'not_found') THEN
            RETURN;
        END IF;
    END LOOP;
    receiver := NULL;
    refusal := NULL;
END $$;

CREATE FUNCTION orderloom.send_signal(request text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    sent     orderloom.sending := json_populate_record(NULL::orderloom.sending, request::json);
    receiver text := sent.order_id;
    refusal  text;
    kept     record;
    keys     text[];
    repeats  text[];
BEGIN
    IF receiver IS NOT NULL THEN
        refusal := orderloom.offer_signal(receiver, sent);
    ELSE
        PERFORM orderloom.lock_signal_key(sent.flow, sent.name, sent.key);
        SELECT * INTO receiver, refusal FROM orderloom.offer_by_key(sent);
    END IF;

    IF receiver IS NULL AND NOT orderloom.was_delivered(sent) THEN
        keys := orderloom.spellings(sent.key);
        repeats := orderloom.spellings(sent.idempotency_key);
        SELECT count(*) AS signals,
               bool_and(body::jsonb = sent.body::jsonb OR (sent.blind AND actor <> sent.actor))
                   FILTER (WHERE idempotency_key = ANY (repeats)) AS same_body
        INTO kept FROM orderloom.kept_signals
        WHERE (flow, name) = (sent.flow, sent.name) AND key = ANY (keys);
        refusal := CASE WHEN sent.newest = ANY (sent.misfits) THEN 'misfit'
                        WHEN NOT kept.same_body THEN 'other_body'
                        WHEN kept.same_body IS NULL AND kept.signals >= 1000 THEN 'too_many' END;
        IF refusal IS NULL AND kept.same_body IS NULL THEN
            INSERT INTO orderloom.kept_signals (flow, name, key, body, idempotency_key, actor, sender)
            VALUES (sent.flow, sent.name, sent.key, sent.body::json, sent.idempotency_key, sent.actor,
                    sent.sender);
        END IF;
    END IF;
    RETURN json_build_object('refusal', refusal, 'order', (
        SELECT document FROM orderloom.order_documents document WHERE id = receiver
    ));
END $$;

-- Hand the order the signals that were kept for this key. One that it refuses stays kept.
CREATE FUNCTION orderloom.claim_signals(wanted orderloom.signal_keys) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    kept orderloom.kept_signals;
    keys text[];
BEGIN
    PERFORM orderloom.lock_signal_key(wanted.flow, wanted.name, wanted.key);
    keys := orderloom.spellings(wanted.key);
    FOR kept IN
        SELECT * FROM orderloom.kept_signals
        WHERE (flow, name) = (wanted.flow, wanted.name) AND key = ANY (keys)
          AND stored_at > orderloom.now() - interval '168 hours'
        ORDER BY id
    LOOP
        IF orderloom.offer_signal(wanted.order_id, ROW(
            kept.name, kept.body::text, NULL, NULL, NULL, kept.idempotency_key, kept.actor, NULL,
            NULL, NULL, kept.stored_at, kept.sender, false
        )::orderloom.sending) IS NULL THEN
            DELETE FROM orderloom.kept_signals WHERE id = kept.id;
        END IF;
    END LOOP;
END $$;

-- `keys` has each key under its signal's name. It replaces the key that the order had for that name.
CREATE FUNCTION orderloom.add_signal_keys(for_order text, of_flow text, keys json) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    added orderloom.signal_keys;
BEGIN
    WITH replaced AS (
        DELETE FROM orderloom.signal_keys WHERE order_id = for_order AND key <> keys ->> name
        RETURNING name
    )
    INSERT INTO orderloom.pruned_names
    SELECT digest FROM replaced JOIN orderloom.keyed_signal_digests USING (name)
    WHERE order_id = for_order
    ON CONFLICT DO NOTHING;
    FOR added IN
        INSERT INTO orderloom.signal_keys (flow, name, key, order_id)
        SELECT of_flow, given.key, given.value, for_order FROM json_each_text(keys) AS given
        ON CONFLICT DO NOTHING
        RETURNING *
    LOOP
        PERFORM orderloom.claim_signals(added);
    END LOOP;
END $$;
