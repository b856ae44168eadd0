"""Jobs with `needs` or `after`: their stages (`graph`), what each has to do (`plan`), and doing it (`running`)."""
