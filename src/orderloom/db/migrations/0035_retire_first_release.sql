CALL orderloom.retire_releases_before('0.2.0');

-- Release 0.1.0 called these. Every later one installs its own edition of them.
DROP FUNCTION
    orderloom.find_in_outbox, orderloom.large_json_text, orderloom.take_outbox,
    orderloom.move_outbox, orderloom.log_entity, orderloom.log_end, orderloom.lock_log_end,
    orderloom.read_log, orderloom.count_view_rows, orderloom.count_open_orders, orderloom.submit,
    orderloom.survey, orderloom.assign, orderloom.assigned_since, orderloom.save,
    orderloom.take_back_blocked, orderloom.stranded;
DROP VIEW orderloom.order_documents, orderloom.order_work, orderloom.view_freshness;
DROP TYPE orderloom.transition;
