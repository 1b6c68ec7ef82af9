"""`router-fixture import` and `export`: between fixtures and the files that engines dump."""
