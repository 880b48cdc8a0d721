//! Every route, as everybody.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::hobbyfarm::encode;
use serde_json::{Value, json};

use crate::scene::*;

/// A row is a route, the statuses with no token, as another learner, as the owner and as an administrator, and then
/// what goes into the path's parameters. They are played in this order. `$NAME` is something that the owner has.
const TABLE: &str = "
    POST   /auth/registerwithaccesscode                201 409 409 409
    POST   /auth/authenticate                          200 200 200 200
    GET    /auth/access                                401 200 200 200
    GET    /auth/accesscode                            403 200 200 200
    POST   /auth/accesscode                            403 200 200 200
    DELETE /auth/accesscode/{code}                     403 200 200 200 unheld
    DELETE /auth/accesscodes                           403 200 200 200
    GET    /auth/scheduledevents                       403 200 200 200
    GET    /auth/settings                              403 200 200 200
    POST   /auth/settings                              403 200 200 200
    GET    /scenario/list/{code}                       403 403 200 403 linux-101
    GET    /scenario/{id}                              403 403 200 200 intro
    GET    /scenario/{id}/step/{n}                     403 403 200 200 intro 0
    GET    /scenario/{id}/printable                    403 403 200 403 intro
    GET    /course/list/{code}                         403 403 200 403 linux-101
    GET    /course/list/catalog                        401 200 200 200
    GET    /course/{id}                                403 403 403 200 basics
    POST   /session/new                                403 403 200 403
    GET    /session/{id}                               403 403 200 200 $session
    PUT    /session/{id}/keepalive                     403 403 202 403 $session
    PUT    /session/{id}/pause                         403 403 204 403 $session
    PUT    /session/{id}/resume                        403 403 204 403 $session
    GET    /vmclaim/{id}                               403 403 200 200 $claim
    GET    /vm/{id}                                    403 403 200 200 machine
    GET    /vm/getwebinterfaces/{id}                   403 403 200 200 machine
    GET    /progress/list                              403 200 200 200
    POST   /progress/update/{session}                  403 404 200 404 $session
    GET    /quiz/{id}                                  401 403 200 200 exam
    POST   /quiz/evaluation/start                      401 403 201 403
    POST   /quiz/evaluation/record                     401 404 201 404
    GET    /quiz/evaluation/{quiz}/{scenario}          401 404 200 404 exam intro
    GET    /a/quiz/evaluation/{id}                     401 403 403 200 $evaluation
    DELETE /a/quiz/evaluation/{id}/delete              401 403 403 200 $evaluation
    GET    /a/quiz/list                                401 403 403 200
    GET    /a/quiz/{id}                                401 403 403 200 exam
    POST   /a/quiz/create                              401 403 403 201
    PUT    /a/quiz/{id}/update                         401 403 403 200 exam
    DELETE /a/quiz/{id}/delete                         401 403 403 200 exam
    GET    /a/scenario/list                            403 403 403 200
    GET    /a/scenario/list/{category}                 403 403 403 200 linux
    GET    /a/scenario/categories                      403 403 403 200
    GET    /a/scenario/{id}                            403 403 403 200 intro
    GET    /a/scenario/{id}/printable                  403 403 403 200 intro
    POST   /a/scenario/new                             403 403 403 201
    PUT    /a/scenario/{id}                            403 403 403 200 spare
    POST   /a/scenario/copy/{id}                       403 403 403 200 intro
    DELETE /a/scenario/{id}                            403 403 403 200 spare
    GET    /a/course/list                              403 403 403 200
    GET    /a/course/{id}                              403 403 403 200 basics
    POST   /a/course/new                               403 403 403 201
    PUT    /a/course/{id}                              403 403 403 200 spare
    DELETE /a/course/{id}                              403 403 403 204 spare
    POST   /a/course/previewDynamicScenarios           403 403 403 200
    GET    /a/progress/scheduledevent/{id}             403 403 403 200 class
    GET    /classroom/home                             403 200 200 200
    GET    /classroom/session/{id}                     403 403 200 200 $session
    GET    /classroom/scenario/{id}                    403 403 200 200 intro
    GET    /classroom/class/{id}                       403 403 403 200 class
    GET    /classroom/class/{id}/progress              403 403 403 200 class
    POST   /classroom/fit                              403 403 403 200
    POST   /classroom/class/{id}/fit                   403 403 403 200 class
    POST   /classroom/lint                             403 403 403 200
    GET    /a/progress/user/{id}                       403 403 403 200 $owner
    GET    /a/progress/range                           403 403 403 200
    GET    /a/progress/count                           403 403 403 200
    GET    /a/vm/list                                  403 403 403 200
    GET    /a/vm/scheduledevent/{id}                   403 403 403 200 class
    GET    /a/vm/count                                 403 403 403 200
    GET    /a/vmset                                    403 403 403 200
    GET    /a/vmset/{id}                               403 403 403 200 class
    DELETE /vm/{id}                                    403 403 403 200 machine
    GET    /a/environment/list                         403 403 403 200
    GET    /a/environment/{id}                         403 403 403 200 lab
    POST   /a/environment/create                       403 403 403 201
    PUT    /a/environment/{id}/update                  403 403 403 200 lab
    POST   /a/environment/{id}/available               403 403 403 200 lab
    GET    /a/vmtemplate/list                          403 403 403 200
    GET    /a/vmtemplate/{id}                          403 403 403 200 box
    POST   /a/vmtemplate/create                        403 403 403 201
    PUT    /a/vmtemplate/{id}/update                   403 403 403 200 spare
    DELETE /a/vmtemplate/{id}/delete                   403 403 403 200 spare
    GET    /a/predefinedservices/list                  403 403 403 200
    GET    /a/user/list                                403 403 403 200
    GET    /a/user/{id}                                403 403 403 200 $owner
    PUT    /a/user                                     403 403 403 200
    POST   /a/roles/create                             403 403 403 200
    GET    /a/roles/list                               403 403 403 200
    GET    /a/roles/{id}                               403 403 403 200 made
    PUT    /a/roles/{id}                               403 403 403 200 made
    POST   /a/rolebindings/create                      403 403 403 200
    GET    /a/rolebindings/list                        403 403 403 200
    GET    /a/rolebindings/{id}                        403 403 403 200 made
    GET    /a/user/{id}/rolebindings                   403 403 403 200 $owner
    PUT    /a/rolebindings/{id}                        403 403 403 200 made
    DELETE /a/rolebindings/{id}                        403 403 403 200 made
    DELETE /a/roles/{id}                               403 403 403 200 made
    DELETE /a/user/{id}                                403 403 403 200 $spare
    GET    /setting/list/{scope}                       200 200 200 200 public
    GET    /setting/list/{scope}                       403 403 403 200 gargantua
    PUT    /setting/update/{id}                        401 401 401 200 motd-ui
    PUT    /setting/updatecollection                   401 401 401 200
    GET    /scope/list                                 401 401 401 200
    PUT    /session/{id}/finished                      403 403 200 200 $session
    GET    /a/scheduledevent/list                      403 403 403 200
    GET    /a/scheduledevent/{id}                      403 403 403 200 class
    GET    /a/scheduledevent/{id}/otacs/add/{count}    403 403 403 200 class 1
    POST   /a/scheduledevent/{id}/otacs/add/{count}    403 403 403 200 class 1
    GET    /a/scheduledevent/{id}/otacs/list           403 403 403 200 class
    GET    /a/scheduledevent/{id}/otacs/delete/{code}  403 403 403 200 class $once
    POST   /a/scheduledevent/new                       403 403 403 201
    PUT    /a/scheduledevent/{id}                      403 403 403 200 class
    DELETE /a/scheduledevent/delete/{id}               403 403 403 200 class
    GET    /auth/delete                                401 200 200 200
    POST   /auth/changepassword                        403 200 200 200
";

async fn document(scene: &Scene) -> Value {
    serde_json::from_str(&scene.stranger().ask("GET /openapi.json").await.text).unwrap()
}

/// Each operation, by method and path.
fn operations(document: &Value) -> BTreeMap<String, &Value> {
    let mut operations = BTreeMap::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let methods = methods.as_object().unwrap().iter();
        operations.extend(methods.map(|(method, it)| (format!("{} {path}", method.to_uppercase()), it)));
    }
    operations
}

#[tokio::test]
async fn every_route_lets_in_only_those_that_it_is_for() {
    let scene = Scene::new("table").await;
    scene.class().await;
    let (other, owner) = (scene.user("other", &[]).await, scene.user("owner", &[CODE]).await);
    let mut callers = [scene.stranger(), other, owner.clone(), scene.admin().await];
    let spare = scene.user("spare", &[]).await;
    put(&scene.store.scenarios, "spare", json!({})).await;
    put(&scene.store.courses, "spare", json!({})).await;
    put(&scene.store.templates, "spare", json!({})).await;
    let sitting = json!({"quiz": "exam", "scenario": "intro"});
    let session = owner.form("POST /session/new", sitting.clone()).await.is(201, "created");
    scene.bind("machine", &text(&session["vm_claim"][0]), &owner).await;
    let owned = json!({
        "$owner": owner.id, "$spare": spare.id, "$session": session["id"], "$claim": session["vm_claim"][0],
        "$evaluation": owner.json("POST /quiz/evaluation/start", sitting.clone()).await.is(201, "created")["id"],
        "$once": callers[3].ask("GET /a/scheduledevent/class/otacs/add/1").await.ok()[0]["name"],
    });

    // Each route takes the fields that it knows.
    let form = json!({
        "email": "spare", "password": PASSWORD, "old_password": PASSWORD, "new_password": "new", "id": spare.id,
        "access_code": "another", "name": encode("New"), "description": encode("Words"), "image": "busybox", "step": 1,
        "display_name": "Lab", "provider": "here", "ws_endpoint": "shell", "template_mapping": {},
        "environment_specifics": {}, "ip_translation_map": {}, "required_vms": {}, "start": from_now(1),
        "end": from_now(2), "start_time": from_now(1), "end_time": from_now(2), "scenarios": ["intro"],
    });
    let rules = json!([{"apiGroups": ["hobbyfarm.io"], "resources": ["users"], "verbs": ["get"]}]);
    let subjects = json!([{"kind": "User", "name": spare.id}]);
    let body =
        with(&with(&quiz(), sitting), json!({"name": "made", "rules": rules, "role": "made", "subjects": subjects}));
    let setting = json!({"name": "motd-ui", "value": "Hello"});

    let document = document(&scene).await;
    let operations = operations(&document);
    let mut played = BTreeSet::new();
    for row in TABLE.trim().lines() {
        let words: Vec<_> = row.split_whitespace().collect();
        let (route, statuses) = (words[..2].join(" "), &words[2..6]);
        let mut given = words[6..].iter().map(|word| owned[word].as_str().unwrap_or(word));
        let segments = route.split('/').map(|it| if it.starts_with('{') { given.next().unwrap() } else { it });
        let line = segments.collect::<Vec<_>>().join("/") + "?from=2020-01-01T00:00:00Z&to=2999-01-01T00:00:00Z";
        let takes_json = operations[&route]["requestBody"]["content"]["application/json"].is_object();
        for (caller, status) in callers.iter().zip(statuses) {
            let answer = match words[1] {
                "/auth/registerwithaccesscode" => caller.register("new", CODE).await,
                "/auth/accesscodes" => caller.json(&line, json!(["unheld"])).await,
                "/session/new" => caller.form(&line, json!({"scenario": "intro"})).await,
                "/setting/update/{id}" => caller.json(&line, setting.clone()).await,
                "/setting/updatecollection" => caller.json(&line, json!([setting])).await,
                "/a/scheduledevent/{id}" => caller.form(&line, with(&form, json!({"access_code": CODE}))).await,
                "/classroom/lint" => caller.json(&line, json!({})).await,
                "/a/user" => caller.form(&line, json!({"id": spare.id, "email": "renamed"})).await,
                _ if takes_json => caller.json(&line, body.clone()).await,
                _ => caller.form(&line, form.clone()).await,
            };
            assert_eq!(answer.status.to_string(), *status, "{route} as {:?}: {}", caller.id, answer.text);
            assert!(answer.status >= 300 || operations[&route]["responses"][status].is_object(), "{route} {status}");
        }
        if route == "GET /auth/delete" {
            for (caller, email) in callers[1..].iter_mut().zip(["a", "b", "c"]) {
                assert_eq!(caller.ask("GET /auth/settings").await.status, 403);
                *caller = scene.user(email, &[]).await;
            }
        }
        played.insert(route);
    }
    let missing: Vec<_> = operations.keys().filter(|route| !played.contains(*route)).collect();
    assert!(missing.is_empty(), "these routes have no row: {missing:?}");

    check_references(&document, &document);
    check_against_hobbyfarm(&operations);
}

fn check_references(document: &Value, value: &Value) {
    if let Some(reference) = value["$ref"].as_str() {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference} leads nowhere");
    }
    let children =
        value.as_object().into_iter().flat_map(|it| it.values()).chain(value.as_array().into_iter().flatten());
    children.for_each(|child| check_references(document, child));
}

fn check_against_hobbyfarm(operations: &BTreeMap<String, &Value>) {
    /// HobbyFarm lets any user read these.
    const STRICTER: [&str; 3] = ["GET /scenario/{}", "GET /scenario/{}/step/{}", "GET /quiz/{}"];
    let Some(folder) = peer_data() else { return };
    let unnamed = |route: &str| {
        route
            .split('/')
            .map(|segment| if segment.starts_with('{') { "{}" } else { segment })
            .collect::<Vec<_>>()
            .join("/")
    };
    let mut ours: BTreeMap<_, _> =
        operations.iter().map(|(route, it)| (unnamed(route), text(&it["x-permission"]))).collect();
    for row in std::fs::read_to_string(folder.join("routes.tsv")).unwrap().lines() {
        let [method, path, "api", permission, ..] = row.split('\t').collect::<Vec<_>>()[..] else { continue };
        if !path.starts_with("/a/cost/") && !path.starts_with("/score/") {
            let route = unnamed(&format!("{method} {path}"));
            let needs = ours.remove(&route).unwrap_or_else(|| panic!("{route} is not served"));
            assert_eq!(needs == permission, !STRICTER.contains(&route.as_str()), "{route} needs {needs}");
        }
    }
    ours.retain(|route, _| !route.contains(" /classroom/"));
    assert_eq!(ours, BTreeMap::new());
}

#[tokio::test]
async fn nobody_gains_a_permission_through_roles_or_users() {
    let scene = Scene::new("escalation").await;
    let (admin, learner) = (scene.admin().await, scene.user("learner", &[]).await);
    let clerk = scene.staff("clerk", &["rbac-admin", "user-manager"]).await;
    let role = |name: &str, group: &str, resource: &str| {
        let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": ["get"]});
        json!({"Name": name, "rules": [rule]})
    };
    let binding = |name: &str, role: &str, kind: &str, subject: &str| {
        let subject = json!({"kind": kind, "name": subject});
        json!({"name": name, "role": role, "subjects": [subject]})
    };
    put(&scene.store.roles, "foreign", json!({})).await;

    let refused = [
        (&clerk, "POST /a/roles/create", role("a", "hobbyfarm.io", "scenarios"), 403, "/hobbyfarm.io/scenarios/get"),
        (&clerk, "PUT /a/roles/a", role("rbac-admin", "hobbyfarm.io", "*"), 403, "you do not hold"),
        (&clerk, "PUT /a/roles/a", role("hf-admin", "hobbyfarm.io", "users"), 403, "you do not hold"),
        (&clerk, "DELETE /a/roles/hf-admin", json!({}), 403, "you do not hold"),
        (&clerk, "POST /a/rolebindings/create", binding("a", "hf-admin", "User", &clerk.id), 403, "you do not hold"),
        (&clerk, "PUT /a/rolebindings/a", binding("admin-hf-admin", "hf-admin", "User", &clerk.id), 403, "not hold"),
        (&clerk, "DELETE /a/rolebindings/admin-hf-admin", json!({}), 403, "you do not hold"),
        (&clerk, &format!("DELETE /a/user/{}", admin.id), json!({}), 403, "you do not"),
        (&admin, "POST /a/roles/create", role("a", "", "secrets"), 400, "only"),
        (&admin, "POST /a/roles/create", role("a", "*", "*"), 400, "only"),
        (&admin, "POST /a/roles/create", role("", "hobbyfarm.io", "users"), 400, "name"),
        (&admin, "PUT /a/roles/foreign", role("foreign", "hobbyfarm.io", "users"), 403, "managed"),
        (&admin, "GET /a/roles/escalation", json!({}), 403, "managed"),
        (&admin, "POST /a/rolebindings/create", binding("a", "escalation", "User", &admin.id), 403, "managed"),
        (&admin, "POST /a/rolebindings/create", binding("a", "absent", "User", &admin.id), 400, "no Role"),
        (&admin, "POST /a/rolebindings/create", binding("a", "hf-admin", "Group", "system:authenticated"), 400, "kind"),
        (&admin, "POST /a/rolebindings/create", binding("a", "hf-admin", "User", "system:anonymous"), 400, "no User"),
    ];
    for (caller, line, body, status, words) in refused {
        caller.json(line, body).await.says(status, words);
    }
    clerk.form("PUT /a/user", json!({"id": admin.id, "password": "mine"})).await.says(403, "you do not");
    clerk.form("PUT /a/user", json!({"id": learner.id, "email": "ADMIN"})).await.says(409, "already exists");

    let given = binding("a", "readonly-users", "User", &learner.id);
    assert_eq!(clerk.json("POST /a/rolebindings/create", given.clone()).await.is(200, "created"), "created");
    let listed = clerk.ask(&format!("GET /a/user/{}/rolebindings", learner.id)).await.is(200, "content");
    assert_eq!(listed, json!([{"name": "a", "role": "readonly-users", "Subjects": given["subjects"]}]));
    let access = json!({"/hobbyfarm.io/users/get": true, "/hobbyfarm.io/users/list": true});
    assert_eq!(
        learner.ask("GET /auth/access").await.is(200, "access_set"),
        json!({"subject": learner.id, "access": access})
    );
    clerk.ask(&format!("DELETE /a/user/{}", learner.id)).await.ok();
    clerk.ask("GET /a/rolebindings/a").await.says(404, "no RoleBinding");

    // A binding that outlives its user is not inherited with the email.
    scene.store.users.delete(&scene.records.users.get(&admin.id).unwrap()).await.unwrap();
    scene.stranger().register("admin", CODE).await.is(201, "info");
    scene.stranger().register("Admin", CODE).await.says(409, "user already exists");
    let heir = Client { token: text(&admin.sign_in("admin", PASSWORD).await.is(200, "authorized")), ..admin };
    assert_eq!(heir.ask("GET /auth/access").await.is(200, "access_set")["access"], json!({}));
}
