"""One module for each kind of file. `cohort.reading` chooses among them."""
