import psycopg
import pytest


@pytest.mark.parametrize("attempt", [1, 2])
def test_each_test_gets_an_empty_database_with_pgvector_on_loopback(postgres_url, attempt):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE EXTENSION vector")
        connection.execute("CREATE TABLE points AS SELECT '[3,4]'::vector AS point, now() AS added")

        assert connection.execute("SELECT point <-> '[0,0]' FROM points").fetchall() == [(5,)]
        assert connection.execute("SELECT added FROM points").fetchone()[0].utcoffset().total_seconds() == 0
        assert connection.execute("SHOW listen_addresses").fetchone() == ("127.0.0.1",)
