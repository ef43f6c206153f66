"""Other ways in. Each turns its input into the requests of `IngestService`, so all are checked and stored alike."""
