"""The alerter: routes findings into a durable outbox, and delivers them by Slack and email."""
