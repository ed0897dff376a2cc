"""`launcher report`: tables, figures and a page from run folders."""
