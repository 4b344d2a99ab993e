CREATE TABLE notes (subject text, what text);
CREATE TABLE copies (key text PRIMARY KEY, status text, address text);
