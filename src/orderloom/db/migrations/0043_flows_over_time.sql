ALTER TABLE orderloom.orders
    -- Written at submission, and by a move. `awaits` lists the signals that its steps take, each
    -- as an object with `signal`, `step` and `position`.
    ADD awaits         jsonb,
    ADD start_at       timestamptz,
    ADD flow_late_at   timestamptz,
    -- Its key in the dict from which its parent started it.
    ADD parent_key     text,

    -- The earlier of `flow_late_at` and the time at which it is late for its step.
    ADD late_at        timestamptz,
    ADD late           boolean NOT NULL DEFAULT false,
    -- How many transitions in a row have belonged to a poll. Only the first is published.
    ADD polls          bigint  NOT NULL DEFAULT 0,
    -- `version` counts events, and with this added it counts transitions. The two differ because a
    -- poll is a transition with no event, and becoming late is an event with no transition.
    ADD version_offset bigint  NOT NULL DEFAULT 0;

-- Orders that releases before 0.3.0 stored have no `awaits`. This reads it from their format.
CREATE FUNCTION orderloom.awaits_of_old_order(progress json) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN (
    SELECT coalesce(jsonb_agg(
        jsonb_build_object('signal', step ->> 10, 'step', step ->> 0, 'position', number - 1)
    ), '[]')
    FROM json_array_elements(progress -> 'steps') WITH ORDINALITY AS steps (step, number)
    WHERE step ->> 10 IS NOT NULL
);

-- Set where a move ended this revision: the flow version that it belonged to.
ALTER TABLE orderloom.order_revisions ADD moved_from integer;

ALTER TABLE orderloom.bulk_actions ADD to_version integer;

-- The children that a step with until="complete" has not started yet.
CREATE TABLE orderloom.pending_children (
    parent  text    NOT NULL,
    place   integer NOT NULL,
    request json    NOT NULL,
    PRIMARY KEY (parent, place)
);

-- The flow '*' stands for everything, and the step '' for a whole flow.
CREATE TABLE orderloom.flow_pauses (
    flow      text        NOT NULL,
    step      text        NOT NULL,
    paused_by text        NOT NULL,
    reason    text,
    paused_at timestamptz NOT NULL DEFAULT orderloom.now(),
    PRIMARY KEY (flow, step)
);

-- The version that new orders take, where an operator has chosen one.
CREATE TABLE orderloom.flow_choices (
    flow      text    PRIMARY KEY,
    version   integer NOT NULL,
    chosen_by text    NOT NULL
);

-- How orders have left their steps. Transitions append lines, which the dispatcher then counts.
CREATE TABLE orderloom.step_exits (
    at    timestamptz NOT NULL DEFAULT orderloom.now(),
    flow  text        NOT NULL,
    lines text        NOT NULL
);
ALTER TABLE orderloom.step_exits ALTER lines SET STORAGE EXTERNAL;

CREATE TABLE orderloom.step_counts (
    flow   text        NOT NULL,
    -- The start of ten minutes.
    span   timestamptz NOT NULL,
    step   text        NOT NULL,
    way    text        NOT NULL,
    -- Of the time spent at the step.
    bucket integer     NOT NULL,
    orders bigint      NOT NULL,
    PRIMARY KEY (flow, span, step, way, bucket)
);
