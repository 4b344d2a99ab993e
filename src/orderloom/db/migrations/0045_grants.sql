-- A key has a role that the app declares, or grants of its own.
ALTER TABLE orderloom.api_keys
    DROP CONSTRAINT known_role,
    ALTER COLUMN role DROP NOT NULL,
    ADD COLUMN allow text[];

-- A console session stands for a key, or for a person whom the OpenID provider has vouched for.
ALTER TABLE orderloom.console_tokens
    ALTER COLUMN sealed_key DROP NOT NULL,
    ADD COLUMN person jsonb;
