#!/bin/sh
# Writes the schema's files to standard output as C, for the build.
set -eu
export LC_ALL=C
cd "$(dirname "$0")"

echo '#include "queue/schema.h"'
for list in migrations definitions; do
    echo "const struct sql_file sql_${list}[] = {"
    for file in "$list"/*.sql; do
        printf '{"%s",\n' "$(basename "$file" .sql)"
        sed 's/[\\"?]/\\&/g; s/.*/"&\\n"/' "$file"
        echo '},'
    done
    echo '{0}};'
done
