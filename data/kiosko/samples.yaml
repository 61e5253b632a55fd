# The sample files, and when each is taken to have arrived. The first opens the dashboard.
orders_2026-08-14.csv: 2026-08-16 09:00
collision_2026-08-13.csv: 2026-08-14 06:00
orders_2026-08-15.csv: 2026-08-16 09:00
