SELECT max(total) AS most FROM widens
