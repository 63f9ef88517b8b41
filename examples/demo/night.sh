set -e
sverify-cli apply orders --insert-row 5,70
sverify-cli refresh -q
printf 'id,name\n1,north\n2,sou' | sverify-cli replace regions - # The download was cut off.
