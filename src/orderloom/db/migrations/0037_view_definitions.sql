-- What is known of a generation's view without its code. It replaces `shape`, which has every join
-- as a One, a Many or a Lookup, and a total as a sentence.
ALTER TABLE orderloom.view_generations ADD definition jsonb;

-- What `shape` cannot say is kept from `known`.
CREATE FUNCTION orderloom.definition_from_shape(shape jsonb, known jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN coalesce(known, '{}') || (shape - 'slots') || jsonb_build_object('parameters', (
    SELECT jsonb_agg(
        coalesce(known -> 'parameters' -> (place::integer - 1), '{}') || slot || CASE slot ->> 'role'
            WHEN 'event' THEN '{"join": "History"}'
            WHEN 'origin' THEN '{"join": "Origin"}'
            WHEN 'total' THEN jsonb_build_object(
                'join', CASE WHEN total[1] IS NULL THEN 'Count' ELSE 'Sum' END,
                'field', total[1], 'on', total[2]
            )
            ELSE '{}'
        END ORDER BY place
    )
    FROM jsonb_array_elements(shape -> 'slots') WITH ORDINALITY AS each (slot, place),
         regexp_match(slot ->> 'on', '^(?:count|sum of (\S+)) by (.*)$') AS total
));

UPDATE orderloom.view_generations SET definition = orderloom.definition_from_shape(shape, NULL);
ALTER TABLE orderloom.view_generations ALTER definition SET NOT NULL;

-- The rest, and the column `shape`, are for release 0.2.0 alone, and go when that is retired.

CREATE FUNCTION orderloom.shape_from_definition(definition jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN (definition - 'parameters') || jsonb_build_object('slots', (
    SELECT jsonb_agg(
        (parameter - 'field') || CASE parameter ->> 'join'
            WHEN 'History' THEN '{"join": "Many"}'
            WHEN 'Origin' THEN '{"join": "Lookup"}'
            WHEN 'Count' THEN jsonb_build_object(
                'join', 'One', 'on', format('count by %s', parameter ->> 'on')
            )
            WHEN 'Sum' THEN jsonb_build_object(
                'join', 'One',
                'on', format('sum of %s by %s', parameter ->> 'field', parameter ->> 'on')
            )
            ELSE '{}'
        END ORDER BY place
    )
    FROM jsonb_array_elements(definition -> 'parameters') WITH ORDINALITY AS each (parameter, place)
));

CREATE FUNCTION orderloom.match_shape_and_definition() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.definition IS DISTINCT FROM OLD.definition THEN
        NEW.shape := orderloom.shape_from_definition(NEW.definition);
    ELSE
        NEW.definition := orderloom.definition_from_shape(NEW.shape, OLD.definition);
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER match_shape_and_definition
BEFORE INSERT OR UPDATE OF shape, definition ON orderloom.view_generations
FOR EACH ROW EXECUTE FUNCTION orderloom.match_shape_and_definition();
