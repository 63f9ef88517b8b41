import pytest

ROWS = """id,g,n,f,s,d,ts,tz,b
1,a,10,1.5,ab12,2024-01-31,2024-01-31T23:30:00,2024-03-10T16:30:00Z,true
2,a,-7,-2.5,5,2024-02-29,2024-03-01T01:02:03,2024-03-10T07:30:00Z,false
3,b,0,0.0,,,,,
"""


@pytest.fixture
def tables(cli):
    """The program, with a source `t` of many types and a source `u` to join it with."""
    cli.init("t", ROWS)
    cli.init("u", "id,g,v\n1,a,100\n2,a,5\n9,c,7\n")
    return cli
