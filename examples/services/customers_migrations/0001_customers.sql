CREATE TABLE customers (
    id      text   PRIMARY KEY,
    name    text,
    version bigint NOT NULL DEFAULT 1
);
