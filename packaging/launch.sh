#!/bin/sh
# Starts the server of an MCP bundle. Its argument is the project folder that the user chose.
set -eu
bundle=$(dirname "$0")
folder=${1:-}

# Claude Desktop unpacks every file without its permission to execute, on each update too.
for program in "$bundle"/bin/* "$bundle"/libexec/mirage/*; do
  [ -x "$program" ] || chmod u+x "$program"
done

# When no folder is chosen, the client passes the manifest's variable as it stands.
case $folder in
  "" | "\${user_config.folder}") exec "$bundle/bin/mirage" mcp ;;
  *) exec "$bundle/bin/mirage" mcp --dir "$folder" ;;
esac
