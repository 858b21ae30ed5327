import httpx


def test_both_ingress_replicas_see_a_stored_response(base_url):
    """Serve picks between idle replicas at random, so thirty requests reach both."""
    with httpx.Client(base_url=base_url, timeout=120) as http:
        made = http.post("/responses", json={"input": "Hi", "max_output_tokens": 2}).json()
        path = f"/responses/{made['id']}"
        assert [http.get(path).json() for _ in range(30)] == [made] * 30
        http.delete(path)
        assert {http.get(path).status_code for _ in range(30)} == {404}
