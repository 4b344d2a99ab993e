-- Why its holder's last try broke off, such as a broker that is down. Its next advance clears it.
ALTER TABLE orderloom.subscriptions ADD COLUMN error text;
