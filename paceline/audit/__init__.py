"""Questions put to the journal alone: a data folder's, a broker's or an archive's, with or without a server."""
