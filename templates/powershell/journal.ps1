# Records changes to files, so that they can be undone. A journal is a private folder that outlives
# the run. Its entry N is a file of three lines: a kind, a path, and an access list or a link's target. N.old is the old file.

function Test-Changes($keys) { @($keys | Where-Object { [IO.Directory]::Exists("$journals-$_") }).Count -gt 0 }

function Get-EntryCount($key) {
    $count = [int]$run.EntryCounts[$key]
    while ([IO.File]::Exists("$journals-$key/$($count + 1)")) { $count++ }
    $count
}

# Returns the path of the next entry, which counts only once it has been written.
function New-Entry {
    if (-not (Test-Changes $run.Journal)) { New-PrivateFolder "$journals-$($run.Journal)" }
    $run.EntryCounts[$run.Journal] = Get-EntryCount $run.Journal
    $entry = "$journals-$($run.Journal)/$($run.EntryCounts[$run.Journal] + 1)"
    Remove-Path "$entry.old"
    $entry
}

function Write-Entry($entry, $kind, $path, $detail) { [IO.File]::WriteAllText($entry, "$kind`n$path`n$detail") }

function Save-MissingFolders($path) {
    $folder = [IO.DirectoryInfo]::new($path)
    if ($folder.Exists -or -not $folder.Parent) { return }
    Save-MissingFolders $folder.Parent.FullName
    Write-Entry (New-Entry) made $folder.FullName
}

function Save-OldFile($place) {
    $entry = New-Entry
    if (-not [IO.File]::Exists($place)) { return Write-Entry $entry new $place }
    [IO.File]::Copy($place, "$entry.old")
    Write-Entry $entry old $place (Get-Acl -LiteralPath $place).Sddl
}

# A folder that gets here is empty. It cannot be moved to another drive.
function Move-Entry($from, $to) {
    if (-not [IO.Directory]::Exists($from)) { return [IO.File]::Move($from, $to) }
    if ([IO.Path]::GetPathRoot($from) -eq [IO.Path]::GetPathRoot($to)) { return [IO.Directory]::Move($from, $to) }
    $null = [IO.Directory]::CreateDirectory($to)
    [IO.Directory]::Delete($from)
}

# Neither can a link, so that is noted and made again.
function Save-Removed($path) {
    $entry = New-Entry
    if (Test-Link $path) {
        $item = Get-Item -Force -LiteralPath $path
        if ($item.LinkType) { return Write-Entry $entry $item.LinkType $path @($item.Target)[0] }
    }
    Write-Entry $entry removed $path (Get-Acl -LiteralPath $path).Sddl
    Move-Entry $path "$entry.old"
}

function Undo-Entry($entry) {
    $kind, $path, $detail = [IO.File]::ReadAllText($entry).Split("`n")
    $exists = [IO.File]::Exists($path) -or [IO.Directory]::Exists($path)
    switch ($kind) {
        new { Remove-Path $path }
        # The file that could not be replaced cannot be restored, and need not be.
        old { try { [IO.File]::Copy("$entry.old", $path, $true) } catch { if ((Get-Sum $path) -ne (Get-Sum "$entry.old")) { throw } } }
        removed { if (-not $exists) { Move-Entry "$entry.old" $path } }
        { $_ -in 'Junction', 'SymbolicLink' } { if (-not $exists) { $null = New-Item -Force -ItemType $kind -Path $path -Value $detail } }
        # A folder that has been filled since is left.
        made { if ($exists -and -not [IO.Directory]::GetFileSystemEntries($path)) { [IO.Directory]::Delete($path) } }
    }
    if ($kind -in 'old', 'removed' -and ($list = Get-Acl -LiteralPath $path).Sddl -ne $detail) {
        $list.SetSecurityDescriptorSddlForm($detail, 'Access')
        Set-Acl -LiteralPath $path $list
    }
    Write-Entry $entry undone $path
    Remove-Path "$entry.old"
}

# Undoes the journals in $run.Undo. One whose files a service may have read goes on counting as
# changed, since the service must now read the old ones again.
function Undo-Changes {
    $keys, $run.Undo = $run.Undo, @()
    if ($run.Pending) { Remove-Path $run.Pending }
    if (-not (Test-Changes $keys)) { return }
    $isWhole = $true
    foreach ($key in $keys) {
        $failures = for ($count = Get-EntryCount $key; $count; $count--) { try { Undo-Entry "$journals-$key/$count" } catch { $_ } }
        foreach ($failure in $failures) { Write-Text $stdout "$($failure.Exception.GetBaseException().Message)`n" }
        if ($failures) { Send-Marker "unrestored $journals-$key"; $isWhole = $false }
        elseif (-not [IO.File]::Exists("$journals-$key/reloaded")) { Remove-Journals $key }
    }
    if ($isWhole) { Send-Marker restored }
}

function Set-Reloaded($keys) { foreach ($key in $keys) { if (Test-Changes $key) { [IO.File]::WriteAllText("$journals-$key/reloaded", '') } } }
