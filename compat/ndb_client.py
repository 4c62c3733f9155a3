"""Models, queries and a transaction with Google's ndb."""

from google.cloud import ndb


class Employee(ndb.Model):  # type: ignore[misc]
    age = ndb.IntegerProperty()
    skills = ndb.StringProperty(repeated=True)
    hired = ndb.DateTimeProperty(auto_now_add=True)


def celebrate(key: ndb.Key) -> None:
    employee = key.get()
    employee.age += 100
    employee.put()


with ndb.Client(project="ndb").context(cache_policy=False):
    keys = ndb.put_multi([Employee(age=age, skills=["a", f"s{age % 3}"]) for age in range(20, 50)])
    ndb.transaction(lambda: celebrate(keys[0]))
    query = Employee.query(Employee.skills == "s0", Employee.age >= 25).order(-Employee.age)
    page, cursor, more = query.fetch_page(2)
    assert ([it.age for it in page], more) == ([48, 45], True)
    assert query.fetch_page(1, start_cursor=cursor)[0][0].age == 42
    assert Employee.query(Employee.age > 100).get(keys_only=True) == keys[0]
    assert Employee.query().get(projection=["hired"]).hired.year >= 2026
    assert Employee.query(Employee.skills.IN(["s1", "s2"])).count() == 20
    ndb.delete_multi(keys)
print("ndb: ok")
