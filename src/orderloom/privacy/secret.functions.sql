-- In hexadecimal. The first caller's `proposal` becomes it, so that the copies of a template differ.
CREATE FUNCTION orderloom.secret_of_ids(proposal text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM orderloom.id_secret) THEN
        INSERT INTO orderloom.id_secret (secret) VALUES (decode(proposal, 'hex'))
        ON CONFLICT DO NOTHING;
    END IF;
    RETURN (SELECT encode(secret, 'hex') FROM orderloom.id_secret);
END $$;
