-- The clock of every deadline that an order waits for. The test harness moves it.
CREATE FUNCTION orderloom.now() RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE RETURN statement_timestamp();

-- A row per running process. The id is new at each start; the name is for people.
CREATE TABLE orderloom.nodes (
    id           text        PRIMARY KEY,
    name         text        NOT NULL,
    roles        text[]      NOT NULL,
    -- The flow versions whose orders it accepts; none while it drains.
    plans        text[]      NOT NULL,
    capacity     integer     NOT NULL,
    timeout      interval    NOT NULL,
    load         integer     NOT NULL DEFAULT 0,
    cpu_percent  real        NOT NULL DEFAULT 0,
    memory_bytes bigint      NOT NULL DEFAULT 0,
    started_at   timestamptz NOT NULL DEFAULT now(),
    heartbeat_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE orderloom.api_keys (
    id         text        PRIMARY KEY,
    name       text        NOT NULL,
    role       text        NOT NULL CONSTRAINT known_role
                           CHECK (role IN ('service', 'viewer', 'operator')),
    digest     bytea       NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);
