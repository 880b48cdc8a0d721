use super::Framework::*;
use super::*;

fn condition(name: &str, status: &str) -> Value {
    json!({"conditions": [{"type": name, "status": status, "reason": "Why"}]})
}

#[test]
fn each_operator_is_understood_in_its_own_words() {
    let ray = |deployment, job| json!({"jobDeploymentStatus": deployment, "jobStatus": job});
    for (framework, status, expected) in [
        (JobSet, condition("Completed", "True"), Some(true)),
        (JobSet, condition("Failed", "True"), Some(false)),
        (JobSet, condition("Failed", "False"), None),
        (JobSet, condition("Succeeded", "True"), None),
        (PyTorchJob, condition("Succeeded", "True"), Some(true)),
        (PyTorchJob, condition("Failed", "True"), Some(false)),
        (PyTorchJob, condition("Restarting", "True"), None),
        (RayJob, ray("Complete", "SUCCEEDED"), Some(true)),
        (RayJob, ray("Complete", "STOPPED"), Some(false)),
        (RayJob, ray("Retrying", "FAILED"), None),
        (RayJob, ray("Running", "SUCCEEDED"), None),
        (RayJob, ray("ValidationFailed", ""), Some(false)),
        (RayCluster, json!({"state": "failed"}), None),
        (JobSet, json!("text"), None),
    ] {
        let outcome = framework.outcome(&status, None);
        assert_eq!(outcome.map(|it| it.has_succeeded), expected, "{framework:?}: {status}");
    }
}

#[test]
fn a_status_that_we_write_reads_back_as_meant() {
    let now = Time("2030-01-01T12:00:00Z".parse().unwrap());
    for framework in Framework::ALL {
        let suspended = framework.suspended_status(&now);
        assert!(framework.is_suspended(&suspended) && !framework.is_running(&suspended), "{framework:?}");
        assert_eq!(framework.outcome(&suspended, None), None);

        let failed = framework.failed_status("Late", "Too late", &now);
        assert_eq!(failed.is_none(), framework == RayCluster);
        let (reason, message) = ("Late".to_owned(), "Too late".to_owned());
        let standing = Standing { reason, message, failed_at: Some(now.clone()), ..Standing::default() };
        let outcome = framework.outcome(failed.as_ref().unwrap_or(&suspended), failed.is_none().then_some(&standing));
        let (reason, message) = (Some(standing.reason), Some(standing.message));
        assert_eq!(outcome, Some(Outcome { has_succeeded: false, reason, message, time: Some(now.clone()) }));
    }
}

#[test]
fn a_control_is_set_where_it_is_read() {
    assert_eq!(PyTorchJob.setting("suspend", true), json!({"spec": {"runPolicy": {"suspend": true}}}));
    for framework in Framework::ALL {
        assert_eq!(framework.control(&framework.setting("suspend", true), "suspend"), true);
    }
}

#[test]
fn only_a_controller_that_is_a_job_makes_an_object_its_part() {
    for (api_version, kind, controller, expected) in [
        ("jobset.x-k8s.io/v1alpha2", "JobSet", true, true),
        ("ray.io/v1", "RayJob", true, true),
        ("workload.codeflare.dev/v1beta2", "AppWrapper", true, true),
        ("ray.io/v1", "RayJob", false, false),
        ("example.org/v1", "RayJob", true, false),
        ("batch/v1", "CronJob", true, false),
    ] {
        let owner = json!({"apiVersion": api_version, "kind": kind, "controller": controller});
        assert_eq!(is_part_of_a_job(&json!({"metadata": {"ownerReferences": [owner]}})), expected, "{owner}");
    }
}
