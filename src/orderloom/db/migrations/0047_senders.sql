-- The name of the key or the person that sent a signal, for the step that it starts.
ALTER TABLE orderloom.signals ADD COLUMN sender text;
ALTER TABLE orderloom.kept_signals ADD COLUMN sender text;
