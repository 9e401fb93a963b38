# SQL Server and Oracle for the tests. This file has not yet been run; see docs/vendors.md.
# Starting SQL Server accepts its licence. Both listen on loopback only.
services:
  sqlserver:
    image: mcr.microsoft.com/mssql/server:2022-latest
    environment:
      ACCEPT_EULA: "Y"
      MSSQL_PID: Developer
      MSSQL_SA_PASSWORD: Lark-on-a-wire-1
    ports: ["127.0.0.1:1433:1433"]
  oracle:
    image: gvenzl/oracle-free:23-slim
    environment:
      ORACLE_PASSWORD: LarkOnAWire1
    ports: ["127.0.0.1:1521:1521"]
    healthcheck:
      test: ["CMD", "healthcheck.sh"]
      interval: 10s
      retries: 30
